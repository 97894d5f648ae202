"""What the coordinator's order means for one supervisor."""

from rallypoint_contracts.restarts import (
    Directive,
    GangPlan,
    RestartOrder,
    SupervisorReport,
    role_and_index,
    roles_with,
)
from rallypoint_operator.worker_env import JobShape, Role, node_name, seat_variables


def seat_of(plan: GangPlan, order: RestartOrder | None, report: SupervisorReport) -> str:
    """Empty for none. A pod that came after the seats were dealt does not inherit that of its slot."""
    if order is None or order.step != "run" or report.attempt == order.attempt:
        return report.seat
    if report.ready != order.attempt:
        return ""
    if taken := next((seat for seat, slot in order.moved.items() if slot == report.slot), ""):
        return taken
    role, index = role_and_index(report.slot)
    within = any(name == role and index < nodes for name, nodes, _ in roles_with(plan, order.nodes))
    return report.slot if within and report.slot not in order.moved else ""


def directive_for(plan: GangPlan, order: RestartOrder, report: SupervisorReport) -> Directive:
    if order.first_attempt != plan.first_attempt:  # these pods have been recreated
        return Directive("quit", order.attempt)
    if order.step != "run" or not (seat := seat_of(plan, order, report)):
        return Directive(order.step, order.attempt)
    roles = [Role(*role) for role in roles_with(plan, order.nodes)]
    first = node_name(roles[0].name, 0)
    master = plan.master.replace("{}", str(role_and_index(order.moved.get(first, first))[1]))
    shape = JobShape(roles, master, connect=plan.connect)
    name, index = role_and_index(seat)
    variables = seat_variables(shape, next(one for one in roles if one.name == name), index, order.attempt)
    note = f"attempt {order.attempt} starts here, as node {variables['NODE_RANK']} of {shape.nodes}"
    as_declared = (order.attempt, seat, order.nodes) == (plan.first_attempt, report.slot, plan.roles[0][1])
    return Directive("run", order.attempt, seat, variables, "" if as_declared else note)
