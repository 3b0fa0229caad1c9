"""Functions are defined in a real IPython or a real script, packed, and called by a Python that has none of it."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import trainingrun
from trainingrun import CannotTravel
from trainingrun.api.agent_plan import RETURN_FILE
from trainingrun.sdk.functions import entry_point
from trainingrun.sdk.functions.call import call_fields, check_arguments, is_parameter, plain, swept_arguments
from trainingrun.sdk.functions.packaging import ENTRY_POINT, package


@pytest.fixture
def desk(tmp_path, monkeypatch):
    (folder := tmp_path / "desk").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    before = set(sys.modules)
    yield folder
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]


@pytest.fixture
def notebook(desk, monkeypatch):
    """Runs cells, and returns the `train` that they define."""
    monkeypatch.setenv("IPYTHONDIR", str(desk.parent / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))

    def run(*cells):
        for cell in cells:
            shell.run_cell(textwrap.dedent(cell), store_history=True).raise_error()
        return shell.user_ns["train"]

    return run


def call_in(folder, target, text="{}", **env):
    """With -S, as in an image that has no trainingrun."""
    (output := folder.parent / "output").mkdir(exist_ok=True)
    env = {"TRAININGRUN_OUTPUT_DIR": str(output), "PATH": os.defpath} | env
    done = subprocess.run(
        [sys.executable, "-S", ENTRY_POINT, target, text], cwd=folder, env=env, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads((output / RETURN_FILE).read_text()) if (output / RETURN_FILE).exists() else None


def call(desk, function, code=None, arguments=None, **env):
    packed = package(function, code)
    (pod := desk.parent / "pod").mkdir()
    packed.write_to(pod)
    return call_in(pod, *call_fields(packed, arguments or {}, 1)["args"], **env)


TRAVELS = {
    "a helper from another cell, and its helper": (
        [
            "def half(x): return x / 2",
            "def quarter(x): return half(half(x))",
            "def train(): return quarter(8)",
        ],
        2,
    ),
    "the helper as it is now": (["def h(): return 1", "def train(): return h()", "def h(): return 2"], 2),
    "helpers that call each other": (
        [
            "def even(n): return n == 0 or odd(n - 1)\ndef odd(n): return n != 0 and even(n - 1)",
            "def train(): return even(4)",
        ],
        True,
    ),
    "imports of every form": (
        [
            "import os.path, xml.dom.minidom, json as j\nfrom math import sqrt as root, pi\nfrom random import seed",
            "def train(): return [j.dumps(root(4)), xml.dom.minidom.__name__, round(pi), seed(1), os.path.sep]",
        ],
        ["2.0", "xml.dom.minidom", 3, None, "/"],
    ),
    "constants": (
        [
            "from pathlib import Path\nC = {'a': (1, {2}), 3: [b'x', None, float('inf'), Path('d/e')]}",
            "def train(): return repr(C)",
        ],
        "{'a': (1, {2}), 3: [b'x', None, inf, PosixPath('d/e')]}",
    ),
    "a class, its base, and a default": (
        [
            "WIDTH = 3\nclass Base:\n    size = WIDTH",
            "class Net(Base):\n    def __init__(self, n=WIDTH):\n        super().__init__()\n        self.n = n",
            "def train(): return Net().n + Net.size",
        ],
        6,
    ),
    "a dataclass and an enum": (
        [
            "from dataclasses import dataclass\nimport enum\nclass Mode(enum.Enum):\n    A = 5",
            "@dataclass\nclass Settings:\n    mode: Mode = Mode.A",
            "def train(): return Settings().mode.value",
        ],
        5,
    ),
    "a decorator that wraps": (
        [
            "import functools\ndef twice(f):\n    @functools.wraps(f)\n    def g(): return 2 * f()\n    return g",
            "@twice\ndef train(): return 4",
        ],
        8,
    ),
    "a decorator that does not": (
        ["def twice(f):\n    def g(**k): return 2 * f()\n    return g", "@twice\ndef train(): return 4"],
        8,
    ),
    "a cached helper": (
        ["from functools import cache\n@cache\ndef h(): return 3", "def train(): return h()"],
        3,
    ),
    "a helper under another name, and a lambda": (
        ["def h(): return 3\nother = h\nadd = lambda x: x + other()", "def train(): return add(1)"],
        4,
    ),
    "a global that it sets": (["def train():\n    global best\n    best = 7\n    return best"], 7),
    "a local that hides something large": (
        ["data = object()", "def train():\n    data = 1\n    return data"],
        1,
    ),
    "a closure": (["def make(n):\n    def train(): return n\n    return train", "train = make(9)"], 9),
    "a coroutine": (["async def train(): return 1"], 1),
    "a cell with magics and text in any script": (["%env X=1\ndef train(): return '''é\n  字'''"], "é\n  字"),
    "open, which IPython wraps": (["def train(): return open(__file__).read(3)"], "def"),
    "a class's settings as they are now": (
        [
            "LR = 1\nclass CFG:\n    lr = LR\n    folds = [0]\n    epochs = 1\n    seed = abs(-1)",
            "LR = 2\nCFG.folds.append(1)\nCFG.seed = 7\nfor k in ['epochs', 'new']: setattr(CFG, k, 5)",
            "def train(): return [CFG.lr, CFG.folds, CFG.epochs, CFG.seed, CFG.new]",
        ],
        [1, [0, 1], 5, 7, 5],
    ),
    "a setting that a class works out in the pod": (
        ["import os\nclass CFG:\n    x = os.getenv('X', 'pod')", "def train(): return CFG.x"],
        "pod",
    ),
    "a function's attribute": (["def h(): pass\nh.count = 4", "def train(): return h.count"], 4),
    "the class of the branch that ran": (
        ["if True:\n    class C: n = 1\nelse:\n    class C: n = 2", "def train(): return C.n"],
        1,
    ),
    "a class, and not its nested namesake": (
        ["class C: n = 1\nclass Net:\n    class C: m = 2", "def train(): return [C.n, hasattr(C, 'm')]"],
        [1, False],
    ),
    "a default that calls have filled": (["def train(seen=[]): seen.append(1); return 1\ntrain()"], 1),
    "annotations that are never evaluated": (
        ["from __future__ import annotations", "def train(x: Missing = 1) -> Other: return x"],
        1,
    ),
}


@pytest.mark.parametrize(("cells", "value"), TRAVELS.values(), ids=TRAVELS)
def test_a_notebooks_function_travels_with(notebook, desk, cells, value, monkeypatch):
    monkeypatch.setenv("X", "")
    assert call(desk, notebook(*cells)) == {"value": value}


TWICE = "import functools\ndef twice(f):\n    @functools.wraps(f)\n    def g(): return 2 * f()\n    return g"
REFUSED = {
    "an object": (
        ["import threading\nlock = threading.Lock()", "def train(): return lock"],
        "train uses lock, which holds a lock",
    ),
    "one that a helper uses": (
        ["data = [object()]\ndef h(): return data", "def train(): h()"],
        "h uses data, .* inside h",
    ),
    "a missing name": (["def train(): return epochs"], "train uses epochs, which is not defined"),
    "a large constant": (["text = 'x' * 2**21", "def train(): return text"], "text, which is over 1 MiB"),
    "a list that holds itself": (["a = []; a.append(a)", "def train(): return a"], "more than 32 levels"),
    "a shell command": (["def train():\n    !true"], "a % or ! command"),
    "a generator": (["def train(): yield"], "would train nothing"),
    "a partial": (["import functools\ntrain = functools.partial(print, 1)"], "A partial cannot travel"),
    "a method": (["class A:\n    def go(self): pass\ntrain = A().go"], "A method cannot travel"),
    "no source": (["exec('def train(): pass')"], "The source of train cannot be found"),
    "a stale default": (["N = 1\ndef train(n=N): pass", "N = 2"], "N has changed since train was defined"),
    "a method's stale default": (
        ["N = 1\nclass A:\n    def __init__(self, *, n=2 * N): pass\ndef train(): A()", "N = 2"],
        r"2 \* N has changed since A",
    ),
    "a dataclass's stale default": (
        [
            "from dataclasses import dataclass\nN = 1\n@dataclass\nclass A:\n    n: int = N",
            "N = 2\ndef train(): A",
        ],
        "N has changed since A",
    ),
    "a base class that was defined again": (
        ["class B: n = 1\nclass A(B): pass", "class B: n = 2\ndef train(): A"],
        "B has changed since A",
    ),
    "a replaced method": (
        ["class A:\n    def f(self): pass\ndef new(self): pass\nsetattr(A, 'f', new)", "def train(): A"],
        "A.f was set later, to a function",
    ),
    "an object put on a class": (["class A: x = 1\nA.x = object()\ndef train(): A"], "A.x was set later"),
    "a helper that was wrapped later": (
        [TWICE, "def h(): pass\nh = twice(h)\ndef train(): h"],
        "h was wrapped",
    ),
    "one that was wrapped again": (
        [TWICE, "@twice\ndef h(): pass", "h = twice(h)\ndef train(): h"],
        "h was wrapped",
    ),
    "a wrapper under another name": (
        [TWICE, "@twice\ndef base(): pass\ntrain = twice(base)"],
        "base was wrapped",
    ),
    "a closure's variable and a global of one name": (
        ["n = 1\ndef h(): n\ndef make(n):\n    def train(): n, h\n    return train\ntrain = make(2)"],
        "Two different things that train uses are called n",
    ),
    "registered implementations": (
        ["import functools\n@functools.singledispatch\ndef h(x): pass\nh.register(int, abs)\ndef train(): h"],
        "registered with h",
    ),
    "a stale copy": (
        ["def h(): pass\nold = h", "def h(): pass\ndef train(): h(); old()"],
        "Two different things are called h",
    ),
}


@pytest.mark.parametrize(("cells", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_travel_is_named(notebook, cells, message):
    with pytest.raises(CannotTravel, match=message):
        package(notebook(*cells), None)


def test_numpys_scalars_keep_their_type(notebook):
    scope = {}
    exec(
        package(notebook("import numpy\nM = numpy.float32(0.1)\ndef train(): return M"), None).extracted,
        scope,
    )
    assert repr(scope["train"]()) == "np.float32(0.1)"


def test_a_value_from_the_environment_travels_with_a_warning(notebook):
    with pytest.warns(UserWarning, match="TOKEN was made here with environ.*plain text"):
        package(notebook("import os\nTOKEN = os.environ['PATH']\ndef train(): TOKEN"), None)


def test_a_notebooks_folder_travels_only_if_something_in_it_is_imported(notebook, desk):
    (desk / "nearby.py").write_text("N = 5")
    (desk / "work.ipynb").write_text("{}")
    assert package(notebook("def train(): pass"), None).files == []
    train = notebook("def train():\n    import nearby\n    return nearby.N")
    assert package(train, None).files == [desk / "nearby.py"]
    assert call(desk, train) == {"value": 5}


def test_a_module_that_would_be_missing_is_refused(notebook, desk, monkeypatch):
    (desk.parent / "faraway.py").write_text("")
    (desk / "hidden.py").write_text("")
    (desk / ".gitignore").write_text("hidden.py")
    monkeypatch.syspath_prepend(desk.parent)
    with pytest.raises(CannotTravel, match=r"the module faraway, .* would not be found"):
        package(notebook("import faraway\ndef train(): faraway"), None)
    with pytest.raises(CannotTravel, match="hidden, which an ignore file leaves out"):
        package(notebook("import hidden\ndef train(): hidden"), None)


def test_a_function_of_a_package_is_imported_by_name(desk):
    (inner := desk / "src" / "proj_a").mkdir(parents=True)
    (inner / "__init__.py").write_text("")
    (inner / "data.py").write_text("import threading\nLOCK = threading.Lock()")
    (inner / "fit.py").write_text(
        "from .data import LOCK\ndef train(): return [LOCK.locked(), open('notes').read()]"
    )
    (desk / "notes").write_text("hello")
    sys.path.insert(0, str(desk / "src"))
    from proj_a.fit import train

    assert package(train, None).root == desk / "src"
    assert call(desk, train, desk) == {"value": [False, "hello"]}
    with pytest.raises(CannotTravel, match="not importable from code="):
        package(train, inner)


GUARD = "if __name__ == '__main__':"


@pytest.mark.parametrize(
    ("ending", "module", "value"),
    [
        (f"{GUARD}\n    unrelated = 1", "script", 3),
        ("if True:", "_trainingrun_function", 3),
        (f"{GUARD}\n    N = 5", "_trainingrun_function", 6),
        (f"{GUARD}\n    C['k'] = 5", "_trainingrun_function", 7),
        (f"{GUARD}\n    C.update(k=5)", "_trainingrun_function", 7),
        (f"def main():\n    global N\n    N = 5\n{GUARD}\n    main()", "_trainingrun_function", 6),
        (f"def main():\n    N = 5\n{GUARD}\n    main()", "script", 3),
    ],
)
def test_a_script_is_imported_only_if_that_gives_the_same_function(desk, ending, module, value):
    (desk / "script.py").write_text(
        "from trainingrun import Client\nN = 2\nC = {'k': 1}\ndef h(): return N\n"
        f"def train(): return h() + C['k']\n{ending}\n"
        "    import pathlib\n    from trainingrun.sdk.functions.packaging import package\n"
        "    packed = package(train, None)\n    packed.write_to(pathlib.Path('../pod'))\n    print(packed.target)\n"
    )
    (desk.parent / "pod").mkdir()
    target = subprocess.check_output([sys.executable, "script.py"], text=True).strip()
    assert target == f".:{module}:train"
    assert call_in(desk.parent / "pod", target) == {"value": value}


def test_a_whole_number_from_the_cluster_is_a_float_where_one_is_expected():
    def train(swept, typed: float, count, usual=0.5): ...

    stored = dict.fromkeys(("swept", "typed", "count", "usual"), 1)
    assert repr(entry_point.arguments(train, {"swept": 0.0}, stored)) == (
        "{'swept': 1.0, 'typed': 1.0, 'count': 1, 'usual': 1.0}"
    )


@pytest.mark.parametrize(
    ("parameter", "marker"),
    [
        ({"values": [0.5, 1.0]}, 0.0),
        ({"values": [0.5, 1]}, None),
        ({"min": 0, "max": 1}, 0.0),
        ({"min": 0, "max": 1, "type": "Integer"}, None),
    ],
)
def test_which_swept_arguments_are_floats(parameter, marker):
    assert swept_arguments({"parameters": [{"name": "x"} | parameter]}) == {"x": marker}


def test_arguments_arrive_as_given_unless_the_cluster_changed_them(notebook, desk):
    train = notebook("def train(whole, lr, text, nested): return repr([whole, lr, text, nested])")
    given = {"whole": 1.0, "lr": 0.1, "text": "$(RANK) $$", "nested": {"a": None}}
    stored = json.dumps({"whole": 1, "lr": 0.5, "text": "$(RANK) $$", "inherited": 1})
    assert "$" not in call_fields(package(train, None), given, 1)["args"][1]
    returned = call(desk, train, arguments=given, TRAININGRUN_PARAMETERS=stored)
    assert returned == {"value": "[1.0, 0.5, '$(RANK) $$', {'a': None}]"}


@pytest.mark.parametrize(
    ("env", "leads"),
    [
        ({}, True),
        ({"RANK": "1"}, False),
        ({"RANK": "0", "LOCAL_RANK": "1"}, False),
        ({"TF_CONFIG": '{"cluster": {"chief": []}, "task": {"type": "chief", "index": 0}}'}, True),
        ({"TF_CONFIG": '{"cluster": {"chief": []}, "task": {"type": "worker", "index": 0}}'}, False),
        ({"TF_CONFIG": '{"cluster": {"worker": []}, "task": {"type": "worker", "index": 0}}'}, True),
    ],
)
def test_only_the_leader_returns(monkeypatch, env, leads):
    monkeypatch.setattr(os, "environ", env)
    assert entry_point.leads() == leads


def test_a_value_that_is_not_json_does_not_fail_the_run():
    assert json.loads(entry_point.as_json({"a": np.float32(0.5), "b": np.arange(2)})) == {
        "value": {"a": 0.5, "b": [0, 1]}
    }
    assert "a set is not JSON" in json.loads(entry_point.as_json({1}))["error"]
    assert "larger than 16 MiB" in json.loads(entry_point.as_json("x" * 2**24))["error"]


def test_the_entry_point_knows_the_names_that_it_cannot_import():
    assert entry_point.RETURN_FILE == RETURN_FILE
    with open(entry_point.__file__) as file:
        text = file.read()
    assert [name for name in trainingrun.__all__ if f'"{name}"' not in text] == []


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [np.zeros(2)]}, r"p\['a'\]\[0\] is a ndarray"),
        ({1: 2}, "has the key 1"),
        ({"a": float("nan")}, "is nan"),
        ({"a": print}, "not JSON"),
    ],
)
def test_an_argument_that_is_not_json_is_named(value, message):
    with pytest.raises(CannotTravel, match=message):
        plain(value, "p")


def test_numpys_numbers_and_tuples_are_taken():
    assert json.dumps(plain({"a": (np.int64(1), np.float32(0.5))}, "p")) == '{"a": [1, 0.5]}'


@pytest.mark.parametrize(
    ("value", "fits"),
    [(1, True), (["a", 0.5], True), ([[1]], False), (None, False), ({}, False), (2**60, False)],
)
def test_what_a_spec_can_hold(value, fits):
    assert is_parameter(value) == fits


def test_arguments_are_checked_against_the_signature():
    def train(lr, epochs=1): ...

    check_arguments(train, [], ["lr", "for_another_step"], False)
    check_arguments(train, [], [], True)
    with pytest.raises(CannotTravel, match="missing a required argument: 'lr'"):
        check_arguments(train, ["epochs"], [], False)
    with pytest.raises(CannotTravel, match="unexpected keyword argument 'epoch'"):
        check_arguments(train, ["lr", "epoch"], [], False)
