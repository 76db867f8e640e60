"""The command, on good and broken agents, against the real libraries.

A run costs its libraries' imports, so each test checks a whole table of agents in one."""

import json
import socket
import sqlite3
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from rollout_cli.app import app
from smoke_agents import KINDS, LOOKUP, URL, agent, write_files

EXAMPLES = Path(__file__).parents[2] / "examples" / "agents"
ROUTER = "SMOKE_NO_TOOLS = True\ndef build_agent(): return lambda task: None\n"


def smoke(path, *options):
    return CliRunner().invoke(app, ["smoke", str(path), "--timeout", "4m", *map(str, options)])


def findings(path, *options):
    result = smoke(path, "-o", "json", *options)
    assert result.exit_code in (0, 1), result.output
    document = json.loads(result.stdout)
    assert document["passed"] == (result.exit_code == 0)
    return {each["agent"]: each for each in document["agents"]}


def problems(finding):
    outcomes = finding["checks"] | finding["tools"]
    return " | ".join(
        f"{name} {outcome['state']}: {outcome['detail']}"
        for name, outcome in outcomes.items()
        if outcome["state"] in ("failed", "not exercised")
    )


def assert_table(root, table):
    """Each row is an agent's source, and a part of what is wrong with it, or None."""
    found = findings(write_files(root, {name: source for name, (source, _) in table.items()}))
    said = {name: problems(found[name]) for name in table}
    wrong = [
        f"{name}: {said[name]}"
        for name, (_, expected) in table.items()
        if (expected not in said[name] if expected else said[name])
    ]
    assert not wrong, "\n".join(wrong)


def catching(handling):
    return f"""
        def safe(order_id: str):
            "Find an order."
            try:
                return lookup(order_id)
            except Exception as error:
                {handling}
        TOOLS = [safe]
    """


def picky(parameters, condition):
    return (
        f"def find({parameters}):\n 'Find.'\n"
        f" return lookup(order_id) if {condition} else 'Invalid id'\nTOOLS = [find]"
    )


IN_A_NODE = """
import agentrollout, dataclasses, langchain_core.tools
@dataclasses.dataclass
class Context:
    user: str
find = {}(TOOLS[0])
def build_agent():
    def fetch(state, runtime):
        return {{"messages": [str({}(runtime.context.user))]}}
    return StateGraph(MessagesState, Context).add_node(fetch).set_entry_point("fetch").compile()
"""


def test_the_examples_pass_with_every_tool_exercised(tmp_path):
    found = findings(EXAMPLES, "--strict", "--junit", tmp_path / "smoke.xml")
    assert [problems(each) for each in found.values()] == [""] * 7
    assert {each["kind"] for each in found.values()} == set(KINDS)
    assert sum(len(each["tools"]) for each in found.values()) == 7
    report = ElementTree.parse(tmp_path / "smoke.xml").getroot()
    assert (report.get("failures"), len(report)) == ("0", 7)


def test_broken_agents_of_each_kind_fail_each_check(tmp_path):
    good = catching('return {"error": "unavailable"}')
    flaws = {
        "none": (good, None),
        "build": ("def build_agent(): raise OSError('no')", "builds failed: OSError: no (__init__"),
        "answer": ("def during_task(): 1 / 0", "answers failed: "),
        "toolless": ("", "tools failed: it has no tools"),
        "router": ("SMOKE_NO_TOOLS = True", None),
        "twins": (
            f"{good}\n        from functools import wraps; TOOLS += [wraps(safe)(lambda: 0)]",
            "tools failed: more than one tool is named safe",
        ),
        "bare": ("TOOLS = [lookup]", "lookup failed: on a network error it "),
        "leak": (catching("return f'error: {error}'"), "shows the model a connection string"),
        "swallow": (catching("return {'ok': True}"), "does not tell the model that it failed"),
        "on403": (
            catching("return str(error)[:32] if '403' in str(error) else 'error'"),
            "on a 403 it shows the model an exception's text",
        ),
        "unset": (
            "import os\ndef lookup(order_id: str):\n 'Find.'\n"
            " requests.get(os.getenv('A_URL'), os.environ['QUERY']).raise_for_status()\n"
            + textwrap.dedent(good),
            None,
        ),
        "typo": (
            "def find(order_id: str):\n 'Find.'\n return no_such_name_at_all\nTOOLS = [find]",
            "find failed: before any fault it ",
        ),
        "optional": (picky("order_id: str = ''", "order_id"), "find failed: on a network error"),
        "picky": (picky("order_id: str", "order_id == 'A'"), "it stopped before it met a fault"),
        "told": (
            picky("order_id: str", "order_id == 'A'")
            + "\nSMOKE_ARGUMENTS = {'find': {'order_id': 'A'}}",
            "find failed: on a network error",
        ),
        "idle": (
            "def add(a: int):\n 'Add.'\n return a + 1\nTOOLS = [add]",
            "add not exercised: it was not seen to handle any fault. It gave: 2",
        ),
    }
    table = {
        f"{kind}_{name}": (agent(kind, LOOKUP, source), expected)
        for kind in KINDS
        for name, (source, expected) in flaws.items()
    }
    handled = "TOOLS = [lookup]\nNODE = {'handle_tool_errors': True}"
    table["langgraph_handled"] = agent("langgraph", LOOKUP, handled), "shows the model a connection"
    table["strands_code"] = agent("strands", LOOKUP, catching("raise ValueError('E17')")), None
    table["strands_structured"] = (
        """
        import pydantic, strands
        from strands.models.openai import OpenAIModel
        class Route(pydantic.BaseModel):
            team: str
        def build_agent():
            return strands.Agent(OpenAIModel(model_id="gpt"), structured_output_model=Route)
        """,
        "tools failed: it has no tools",
    )
    stored = f"""
        from strands.session import FileSessionManager
        def build_agent():
            session = FileSessionManager("s", {str(tmp_path / "sessions")!r})
            return strands.Agent(tools=[strands.tool(safe)], session_manager=session)
    """
    table["strands_session"] = agent("strands", LOOKUP, good, stored), None
    table["strands_in_a_handler"] = (
        agent("strands", LOOKUP, "TOOLS = [lookup]\ninner = build_agent")
        + "\ndef build_agent(): return lambda task: inner()(task.json()['question']) and None",
        "lookup failed: on a network error it shows the model",
    )
    leak = catching("return f'error: {error}'")
    for name, decorator, call in (
        ("sdk", "agentrollout.tool", "find"),
        ("langchain", "langchain_core.tools.tool", "find.invoke"),
    ):
        node = IN_A_NODE.format(decorator, call)
        table[f"node_{name}_good"] = agent("langgraph", LOOKUP, good, node), None
        table[f"node_{name}_leak"] = agent("langgraph", LOOKUP, leak, node), "safe failed: on a"
    asking = """
        from langgraph.types import interrupt
        SMOKE_CONTEXT = {"user": "u1"}
        def find(order_id: str, config: __import__("langchain_core").runnables.RunnableConfig):
            "Find."
            return interrupt(config["configurable"]["user"]) and safe(order_id)
        TOOLS = [find]
    """
    table["langgraph_asks_first"] = agent("langgraph", LOOKUP, leak, asking), "find failed: on a"
    prebuilt = """
        from langchain.agents import create_agent
        from langchain.agents.middleware import wrap_tool_call
        from langchain_core.messages import ToolMessage
        Model.bind_tools = lambda self, tools, **options: self.bind(tools=tools, **options)
        @wrap_tool_call
        def guard(request, call):
            try: return call(request)
            except Exception: return ToolMessage("error", tool_call_id=request.tool_call["id"])
        def build_agent(): return create_agent(Model(), [lookup], middleware=[guard])
    """
    table["langgraph_middleware"] = agent("langgraph", LOOKUP, prebuilt), None
    absent = "def find(order_id: str): return {'error': 'not_found'}\nTOOLS = [find]"
    table["sdk_in_memory"] = agent("sdk", LOOKUP, absent), "find not exercised"
    nested = """
        def ask(question: str):
            "Ask."
            return str(strands.Agent(tools=[strands.tool(safe)])(question))
        TOOLS = [ask]
    """
    table["strands_nested"] = agent("strands", LOOKUP, leak, nested), "safe failed: on a"
    team = """
        from strands.multiagent import Swarm
        def build_agent(): return Swarm([strands.Agent()])
    """
    table["strands_team"] = agent("strands", team), "returned a Strands Swarm. Return a handler"
    sqlite = "import sqlite3\ndef lookup(_): sqlite3.connect(':memory:').execute('select * from o')"
    table["strands_sqlite"] = agent("strands", sqlite, leak), "before any fault it shows the model"
    assert_table(tmp_path, table)
    assert not (tmp_path / "sessions").exists()


CLIENTS = {
    "requests": f"requests.get({URL!r}).raise_for_status()",
    "httpx": f"httpx.get({URL!r}).raise_for_status()",
    "urllib": f"urllib.request.urlopen({URL!r})",
    "aiohttp": f"await aiohttp.ClientSession(raise_for_status=True).get({URL!r})",
    "boto3": "client.get_object(Bucket='orders', Key='1')",
    "database": "socket.create_connection(('db.example.com', 5432))",
    "stream": "await asyncio.open_connection('10.0.0.1', 3306)",
    "grpc": "grpc.insecure_channel('orders.example.com:443').unary_unary('/Get')(b'')",
    "grpc_aio": "await grpc.aio.insecure_channel('orders.example.com:1').unary_unary('/Get')(b'')",
    "program": "subprocess.run(['true'], check=True)",
}


def test_faults_reach_every_client(tmp_path):
    source = """
        import aiohttp, asyncio, boto3, grpc, httpx, requests, socket, subprocess, urllib.request
        import agentrollout
        client = boto3.client("s3")
        def build_agent(): return lambda task: None
    """
    for name, call in CLIENTS.items():
        for ending, answer in (("safe", "'error'"), ("leaky", "f'error: {error}'")):
            source += f"""
        @agentrollout.tool
        async def {name}_{ending}():
            try: {call}
            except Exception as error: return {answer}
            """
    tools = findings(write_files(tmp_path, {"clients": source}))["clients"]["tools"]
    assert {name: tool["state"] for name, tool in tools.items()} == {
        f"{name}_{ending}": state
        for name in CLIENTS
        for ending, state in (("safe", "passed"), ("leaky", "failed"))
    }


def test_a_handlers_own_loop_is_what_counts(tmp_path):
    def looping(shown, stream):
        return agent(
            "sdk",
            LOOKUP,
            f"""
            import openai
            TOOLS = [lookup]
            client = openai.OpenAI()
            schema = {{"properties": {{"order_id": {{}}}}, "required": ["order_id"]}}
            def ask(said):
                tools = [{{"type": "function", "name": "lookup", "parameters": schema}}]
                if not {stream}:
                    return client.responses.create(model="m", input=said, tools=tools).output[0]
                with client.responses.stream(model="m", input=said, tools=tools) as events:
                    return events.get_final_response().output[0]
            def during_task():
                if (call := ask("hi")).type == "function_call":
                    try: lookup(call.arguments)
                    except Exception as error: output = {shown}
                    ask([{{"call_id": call.call_id, "output": output}}])
            """,
        )

    table = {
        "careful": (looping("'error'", stream=True), None),
        "careless": (looping("repr(error)", stream=False), "shows the model a connection string"),
    }
    assert_table(tmp_path, table)


def test_nothing_real_is_touched(tmp_path):
    kept, database = tmp_path / "kept.txt", tmp_path / "orders.db"
    kept.write_text("kept")
    sqlite3.connect(database).execute("create table orders (id)").connection.close()
    before = database.read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(type=2) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        acts = [
            f"socket.create_connection({server.getsockname()}).send(b'1')",
            f"_socket.socket().connect({server.getsockname()})",
            f"socket.socket(type=2).sendto(b'1', {datagrams.getsockname()})",
            f"_socket.socket(type=2).sendto(b'1', {datagrams.getsockname()})",
            f"os.unlink({str(kept)!r})",
            f"open({str(kept)!r}, 'a').write('more')",
            f"os.open({str(kept)!r}, os.O_WRONLY | os.O_TRUNC)",
            f"os.remove({str(kept)!r})",
            f"os.replace({str(database)!r}, {str(kept)!r})",
            f"os.makedirs({str(tmp_path / 'made')!r})",
            f"os.system('touch {tmp_path / 'made'}')",
            f"sqlite3.connect({str(database)!r}).execute('drop table orders')",
        ]
        source = "import _socket, agentrollout, os, socket, sqlite3\n" + ROUTER
        source += "".join(
            f"agentrollout.tool(lambda: {act}, name='t{n}')\n" for n, act in enumerate(acts)
        )
        tools = findings(write_files(tmp_path / "agents", {"busy": source}))["busy"]["tools"]
        for listener, take in ((server, server.accept), (datagrams, lambda: datagrams.recv(1))):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                take()
    assert not {"skipped", "passed"} & {tool["state"] for tool in tools.values()}
    assert "Network is unreachable" in tools["t1"]["detail"]
    assert (kept.read_text(), database.read_bytes()) == ("kept", before)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "__init__.py",
        "agents",
        "busy",
        "kept.txt",
        "orders.db",
    ]


def test_no_agent_harms_another_or_the_report(tmp_path):
    write_files(
        tmp_path,
        {
            "src/acme/shared.py": "",
            "src/acme/near/tools.py": "",
            "one/same/own.py": "",
            "two/same/other.py": "",
        },
    )
    table = {
        "one/same": (f"from same import own\n{ROUTER}", None),
        "two/same": (f"from . import other\n{ROUTER}", None),
        "src/acme/far": (f"from .. import shared\n{ROUTER}", None),
        "src/acme/near": (f"from acme.near import tools\n{ROUTER}", None),
        "prints": (f"import os\nprint('{{')\nos.write(1, b'}}')\n{ROUTER}", None),
        "asks": (f"input()\n{ROUTER}", "builds failed: EOFError"),
        "exits": (f"raise SystemExit(0)\n{ROUTER}", "builds failed: SystemExit: 0"),
        "dies": (agent("sdk", "import os\ndef during_task(): os._exit(0)"), "answers failed: its"),
        "imports": (f"import no_such_thing\n{ROUTER}", "builds failed: ModuleNotFoundError"),
        "syntax": ("def build_agent(:", "builds failed: SyntaxError"),
        "nothing": ("def build_agent(): pass", "builds failed: build_agent() returned NoneType"),
        "method": (
            agent(
                "sdk",
                """
                import socket
                class Orders:
                    host = "db.example.com"
                    @agentrollout.tool(fail_safe=True)
                    def find(self, ids: list[int]): socket.create_connection((self.host, 5432))
                orders = Orders()
                """,
            ),
            None,
        ),
        "marked": (
            agent(
                "sdk",
                """
                SMOKE_NO_TOOLS, SMOKE_INPUT = True, [7]
                def build_agent(): return lambda task: agentrollout.Result(retries=task.json()[0])
                """,
            ),
            None,
        ),
    }
    assert_table(tmp_path, table)


def test_an_agent_that_hangs_is_stopped(tmp_path):
    result = smoke(write_files(tmp_path, {"hangs": f"while 1: pass\n{ROUTER}"}), "--timeout", "1s")
    assert result.exit_code == 1
    assert "hangs: builds: failed: it did not finish within 1 s" in result.stdout


def test_a_tool_that_was_not_exercised_is_never_shown_as_passed(tmp_path):
    source = agent("sdk", "def add(): return '\\x1b[2J'\nTOOLS = [add]")
    agents, xml = write_files(tmp_path / "agents", {"adder": source}), tmp_path / "smoke.xml"
    for options, code, element in (((), 0, "skipped"), (("--strict",), 1, "failure")):
        result = smoke(agents, "--junit", xml, *options)
        assert result.exit_code == code
        assert "0 of 1 exercised" in result.stdout
        assert "\x1b" not in result.stdout
        assert ElementTree.parse(xml).find(f".//*[@name='fails-safe add']/{element}") is not None


def test_finding_no_agents_is_a_failure(tmp_path):
    result = smoke(tmp_path, "--junit", tmp_path / "smoke.xml")
    assert result.exit_code == 1
    assert "No agents in" in result.stdout
    assert ElementTree.parse(tmp_path / "smoke.xml").getroot().get("failures") == "1"


def test_a_path_that_is_not_there_is_an_error(tmp_path):
    result = smoke(tmp_path / "nowhere")
    assert result.exit_code == 2
    assert "nowhere: No such file or directory" in result.stderr
