"""How whoever starts a supervisor tells it about its pod. The program gets none of these variables."""

SOCKET = "RALLYPOINT_SUPERVISOR_SOCKET"
SLOT = "RALLYPOINT_SUPERVISOR_SLOT"
POD = "RALLYPOINT_SUPERVISOR_POD"
HOST = "RALLYPOINT_SUPERVISOR_HOST"
ADDRESS = "RALLYPOINT_SUPERVISOR_ADDRESS"
GRACE = "RALLYPOINT_SUPERVISOR_GRACE"
KEPT = "RALLYPOINT_SUPERVISOR_KEPT"  # the variables that the user has set, which no attempt changes
PREFIX = "RALLYPOINT_SUPERVISOR_"

# Inside the hook's folder.
SOCKET_FILE = "supervisors.sock"
SCRIPT = "supervise.sh"
LIBRARY = "supervisor"

# The last words of that script, in an image that cannot run the supervisor.
NO_PYTHON = "rallypoint: found no Python 3.8 or later for the supervisor"
