"""The source needs nothing that macOS or Windows lacks, unless it first asks where it runs."""

import ast
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src"
MODULES = re.compile(r"fcntl|termios|pty|tty|resource|pwd|grp|readline|curses|syslog")
NAMES = re.compile(
    r"os\.(fork\w*|sched_\w+|openpty|ttyname|killpg|setsid|[gs]ete?[ug]id|getpgid|nice|uname|"
    r"[gs]etpriority|getloadavg|mkfifo|[gs]et_blocking|sysconf|fdatasync|wait[34]?|O_NONBLOCK)"
    r"|signal\.(SIG(?!INT$|TERM$|ABRT$|_)\w+|alarm|setitimer|pause|pthread_\w+|ITIMER_\w+)"
    r"|socket\.(AF_(UNIX|CAN|PACKET)|MSG_DONTWAIT|SO_(REUSEPORT|BINDTODEVICE|TIMESTAMP\w*))"
    r"|select\.e?poll|time\.clock_gettime\w*"
)
PATHS = re.compile(r"/(proc|sys|tmp|dev/(shm|null))(/|$)")
ASKS = re.compile(r"sys\.platform|os\.name|hasattr\((os|signal|socket|select|time),")
# To save time, only code with one of these is looked into.
SUSPECT = re.compile(
    rf"\b(?:(?:import|from) (?:{MODULES.pattern}|os|signal|socket|select|time)\b|{NAMES.pattern})"
    r"""|open\(|_text\(|text=|preexec_fn|pass_fds|["'](?:/|fork)"""
)


def faults(code):
    """Each function, and each statement outside one, must ask for itself."""
    scopes, lines = ast.parse(code).body if SUSPECT.search(code) else [], code.split("\n")
    for scope in scopes:
        if isinstance(scope, ast.ClassDef):
            scopes += scope.body
            continue
        text = "\n".join(lines[scope.lineno - 1 : scope.end_lineno])
        nodes = list(ast.walk(scope)) if SUSPECT.search(text) else []
        found = [node for node in nodes if unix_only(node)]
        if found and not ASKS.search(text):
            yield from found
        yield from (n for n in nodes if isinstance(n, ast.Call) and in_the_locale(n))


def unix_only(node):
    match node:
        case ast.Import(names):
            return any(MODULES.fullmatch(alias.name) for alias in names)
        case ast.ImportFrom(module, names):
            whole = (f"{module}.{alias.name}" for alias in names)
            return MODULES.fullmatch(module) or any(map(NAMES.fullmatch, whole))
        case ast.Attribute(ast.Name(module), name):
            return NAMES.fullmatch(f"{module}.{name}")
        case ast.keyword(arg="preexec_fn" | "pass_fds"):
            return True
        case ast.Constant(str(text)):
            return PATHS.match(text) or text == "fork"


def in_the_locale(call):
    """Whether it handles text in the default encoding, which on Windows is not UTF-8."""
    keywords = {word.arg: word.value for word in call.keywords}
    if "encoding" in keywords:
        return False
    match call.func:
        case ast.Attribute(attr="read_text"):
            return not call.args
        case ast.Attribute(attr="write_text"):
            return len(call.args) < 2
        case ast.Name("open"):
            mode = call.args[1:2]
        case ast.Attribute(attr="open"):
            mode = call.args[:1]
        case _:
            return ast.unparse(keywords.get("text", ast.Constant(None))) == "True"
    mode = keywords.get("mode", mode[0] if mode else ast.Constant("r"))
    return bool(re.fullmatch(r"'[rwax+t]+'", ast.unparse(mode)))


def test_the_source_is_portable():
    files = sorted(SOURCE.rglob("*.py"))
    found = [
        f"{file.relative_to(SOURCE)}:{node.lineno}: {ast.unparse(node)}"
        for file in files
        for node in faults(file.read_text("utf-8"))
    ]
    assert len(files) > 100 and found == []


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("import fcntl", 1),
        ("class A:\n def f(): os.name\n def g(): signal.SIGKILL, signal.SIGINT", 1),
        ("n = os.sched_getaffinity(0) if hasattr(os, 'sched_getaffinity') else 1", 0),
        ("Path('/proc/cpuinfo').read_text()", 2),
        ("open(f), open(f, 'rb'), f.open('w'), f.open('w', encoding='utf-8'), Image.open(f)", 2),
        ("run(command, text=True, preexec_fn=f)", 2),
    ],
)
def test_the_audit_finds_what_it_should(code, count):
    assert len(list(faults(code))) == count
