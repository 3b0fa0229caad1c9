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
from trainingrun.sdk.functions.call import call_fields, check_arguments, is_parameter, plain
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
    "annotations that are never evaluated": (
        ["from __future__ import annotations", "def train(x: Missing = 1) -> Other: return x"],
        1,
    ),
}


@pytest.mark.parametrize(("cells", "value"), TRAVELS.values(), ids=TRAVELS)
def test_a_notebooks_function_travels_with(notebook, desk, cells, value, monkeypatch):
    monkeypatch.setenv("X", "")
    assert call(desk, notebook(*cells)) == {"value": value}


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
    "a stale copy": (
        ["def h(): pass\nold = h", "def h(): pass\ndef train(): h(); old()"],
        "Two different things are called h",
    ),
}


@pytest.mark.parametrize(("cells", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_travel_is_named(notebook, cells, message):
    with pytest.raises(CannotTravel, match=message):
        package(notebook(*cells), None)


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


@pytest.mark.parametrize(
    ("guard", "module"), [("if __name__ == '__main__':", "script"), ("if True:", "_trainingrun_function")]
)
def test_a_script_is_imported_only_if_that_does_not_submit_again(desk, guard, module):
    (desk / "script.py").write_text(
        f"from trainingrun import Client\nN = 3\ndef train(): return N\n{guard}\n"
        "    import pathlib\n    from trainingrun.sdk.functions.packaging import package\n"
        "    packed = package(train, None)\n    packed.write_to(pathlib.Path('../pod'))\n    print(packed.target)\n"
    )
    (desk.parent / "pod").mkdir()
    target = subprocess.check_output([sys.executable, "script.py"], text=True).strip()
    assert target == f".:{module}:train"
    assert call_in(desk.parent / "pod", target) == {"value": 3}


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
