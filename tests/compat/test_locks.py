"""`make lint` notices lock files that do not fit."""

import pytest

from dev.check_locks import problems

_RUNTIME = "click==8.5  # via rallypoint (pyproject.toml)\nidna==3.2  # via click\n"
FILES = {
    "pyproject.toml": '[project]\ndependencies = ["Click>=8.2"]\n',
    "requirements.lock": _RUNTIME,
    "dev/requirements.txt": "# A comment.\nruff~=0.17.8\n",
    "dev/requirements.lock": f"{_RUNTIME}ruff==0.17.9 ; sys_platform == 'linux'\n",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "problem"),
    [
        ("pyproject.toml", "8.2", "8.5", None),
        ("pyproject.toml", "8.2", "9", "requirements.lock does not satisfy Click>=9"),
        ("pyproject.toml", '"]', '", "rich"]', "requirements.lock does not satisfy rich"),
        ("pyproject.toml", '"Click>=8.2"', "", "has click==8.5, which pyproject.toml does not ask for"),
        ("dev/requirements.txt", "0.17.8", "0.18.0", "dev/requirements.lock does not satisfy ruff~=0.18.0"),
        ("dev/requirements.lock", "3.2", "3.3", "lacks idna==3.2 of requirements.lock"),
        ("requirements.lock", "idna==", "idna>=", "not NAME==VERSION: idna>=3.2"),
        (
            "requirements.lock",
            "idna==3.2",
            "--index-url https://example.com",
            "not NAME==VERSION: --index-url",
        ),
    ],
)
def test_a_change_to_one_file(tmp_path, file, old, new, problem):
    (tmp_path / "dev").mkdir()
    for name, text in (FILES | {file: FILES[file].replace(old, new)}).items():
        (tmp_path / name).write_text(text)
    assert [problem in found for found in problems(tmp_path)] == ([True] if problem else [])
