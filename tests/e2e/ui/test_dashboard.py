"""Every view and action, in Chromium."""

import re

import pytest
import yaml
from playwright.sync_api import expect

from harness import IMAGE, Proxy, eventually
from harness.dashboard import browser_page, dashboard
from harness.namespace import PYTHON_PRELUDE

pytestmark = pytest.mark.sandbox

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    with browser_page() as page:
        yield page


@pytest.fixture
def home(ns, page):
    """The page is at the list of runs."""
    with dashboard(ns.kubeconfig, "-n", ns.name) as address:
        page.goto(address)
        yield page
        page.close()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def press(page, name, confirm=False):
    page.get_by_role("button", name=name, exact=True).click()
    if confirm:
        page.get_by_role("button", name=f"Yes, {name.lower()}").click()


def lines_of(page, count):
    """The values that the first chart draws, once it has that many lines."""
    expect(page.locator(".chart").first.locator(".scatterlayer .trace")).to_have_count(count)
    return page.evaluate("document.querySelector('.js-plotly-plot').data.map(line => line.y)")


def fits_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    page.set_viewport_size({"width": 1280, "height": 720})


def rewritten(ns, tmp_path, cluster=None, user=None):
    config = yaml.safe_load(ns.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] = user or config["users"][0]["user"]
    config["contexts"][0]["context"]["namespace"] = ns.name
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    return tmp_path / "kubeconfig"


def test_runs_appear_and_are_searched_sorted_and_compared(ns, home):
    page, names = home, home.locator("#list tbody th a")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    for name, lr in (("low", 0.1), ("high", 0.9)):
        script = "for step in (1, 2): log_metric('score', step * PARAMETERS['lr'], step)"
        ns.python(script, name, parameters={"lr": lr, "seed": 7})
    ns.apply({"credentials": [{"secretName": "absent"}]}, "stuck", labels={"team": "vision"})
    expect(page.get_by_role("row", name="stuck")).to_contain_text(
        re.compile("SecretMissing.*absent", re.DOTALL)
    )
    expect(page.get_by_role("link", name="Succeeded 2")).to_be_visible()
    fits_a_phone(page)

    page.keyboard.press("/")
    page.keyboard.type("team=vis")
    expect(names).to_have_text(["stuck"])
    page.keyboard.type("x")
    expect(page.get_by_text("No run matches")).to_be_visible()
    follow(page, "Clear the filters")
    follow(page, "Succeeded 2")
    page.get_by_label("Sort by metric").select_option("score")
    expect(names).to_have_text(["high", "low"])
    page.locator("#list thead").get_by_role("link", name="score").click()
    expect(names).to_have_text(["low", "high"])
    page.reload()
    expect(names).to_have_text(["low", "high"])

    page.get_by_label("Compare low").focus()
    page.keyboard.press("Space")
    # A row that arrives above it takes neither the focus nor the tick.
    ns.python("log_metric('score', 0)", "lowest")
    expect(names).to_have_text(["lowest", "low", "high"])
    expect(page.get_by_label("Compare low", exact=True)).to_be_focused()
    page.get_by_label("Compare high").check()
    press(page, "Compare 2")
    assert lines_of(page, 2) == [[0.1, 0.2], [0.9, 1.8]]
    expect(page.get_by_role("row", name="lr")).to_have_text(re.compile(r"lr\s*0.1\s*0.9"))
    expect(page.get_by_role("row", name="seed")).to_have_count(0)
    fits_a_phone(page)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")


def test_a_long_list_has_pages(ns, home):
    for number in range(51):
        ns.apply({"suspend": True}, f"run-{number:02}")
    expect(home.locator("#position")).to_have_text("Page 1 of 2, 51 runs")
    follow(home, "Next")
    expect(home.locator("#list tbody th a")).to_have_text(["run-00"])
    home.go_back()
    expect(home.locator("#list tbody tr")).to_have_count(50)


def test_a_run_shows_its_attempts_logs_checkpoints_gates_and_model(ns, home):
    ns.use_storage()
    run = ns.python(
        f"""
        print("attempt", ATTEMPT, "rank", RANK, "{MARKUP}\\x1b[31m")
        if RANK == 0:
            for step in (1, 2):
                log_metric("accuracy", ATTEMPT * step / 4, 2 * ATTEMPT + step)
            for folder in ("CHECKPOINT", "OUTPUT"):
                open(os.environ[f"TRAININGRUN_{{folder}}_DIR"] + "/state", "w").write("x")
            if ATTEMPT == 1:
                wait_for("crash")
                raise ValueError("{MARKUP}")
            wait_for("end")
        elif ATTEMPT == 1:
            forever()
        """,
        nodes=2,
        parameters={"note": MARKUP},
        parameterStyle="None",
        retry={"maxFailures": 1},
        gates=[{"metric": "accuracy", "min": 0.9}],
        register={"name": ns.name, "alias": "best"},
        runtimeEnv=[{"name": "RANK_TOKEN", "value": "x"}],
    )
    page = home
    follow(page, "run")
    assert lines_of(page, 1)[0][0] == 0.25
    eventually(
        lambda: "ATTEMPT" in ns.cluster.trainingrun("checkpoint", "list", "run", "-n", ns.name).stdout,
        interval=2,
    )
    ns.signal("crash")
    expect(page.locator("#diagnosis")).to_contain_text(f"ValueError: {MARKUP}")
    ns.signal("end")
    run.wait("Succeeded")
    expect(page.locator("h1")).to_contain_text("Succeeded")
    eventually(lambda: lines_of(page, 2) == [[0.25, 0.5], [0.5, 1]])
    expect(page.locator(".timeline li")).to_contain_text(["TrainerFailed", "Completed"])
    expect(page.locator("#time .legend")).to_contain_text("training")
    expect(page.locator("#gates")).to_contain_text("Passed")
    expect(page.locator("#model")).to_contain_text(f"{ns.name}/1 @best")
    expect(page.locator("#parameters")).to_contain_text(MARKUP)
    expect(page.locator("p.warning")).to_contain_text(run.status["warnings"][0]["message"])
    expect(page.get_by_role("link", name="MLflow")).to_have_attribute("href", run.status["tracking"]["url"])
    fits_a_phone(page)

    follow(page, "Attempt 1")
    expect(page.locator("#log")).to_contain_text(f"attempt 1 rank 0 {MARKUP}\\x1b[31m")
    page.get_by_label("Attempt").select_option("2")
    page.get_by_label("Rank").select_option("worker-0")
    expect(page.locator("#log")).to_have_text(f"worker-0#2 attempt 2 rank 1 {MARKUP}\\x1b[31m")
    with page.expect_download() as download:
        follow(page, "Download all")
    assert download.value.path().read_text() == f"[worker-0#2] attempt 2 rank 1 {MARKUP}\n"
    fits_a_phone(page)
    follow(page, "Checkpoints")
    expect(page.get_by_role("region", name="Checkpoints").get_by_role("row").nth(1)).to_be_visible()
    follow(page, "Manifest")
    assert yaml.safe_load(page.locator("#manifest").inner_text())["spec"] == run.get()["spec"]


def test_markup_in_metric_keys_and_messages_is_text(ns, home):
    """MLflow itself refuses such a key, so it is written to the status, where another server could put it."""
    run = ns.python("log_metric('m', 1)")
    run.wait("Succeeded")
    eventually(lambda: "trainingrun.dev/receipt" in run.get()["metadata"].get("annotations", {}))
    hostile = f"{MARKUP}\x1b]0;x\x07"
    tracking = {"metrics": {hostile: "1"}, "url": "javascript:alert(1)"}
    ns.patch(
        "trainingruns",
        "run/status",
        {"status": {"message": hostile, "summary": hostile, "tracking": tracking}},
    )
    shown = f"{MARKUP}\\x1b]0;x\\x07"
    expect(home.locator("#list")).to_contain_text(shown)
    follow(home, "run")
    expect(home.locator("#explanation")).to_contain_text(shown)
    expect(home.locator("figcaption")).to_contain_text([shown])
    expect(home.locator("main img, a[href^=javascript]")).to_have_count(0)


def test_actions_ask_first_where_work_would_be_lost(ns, home):
    page, run = home, ns.shell("forever")
    follow(page, "run")
    expect(page.locator("h1")).to_contain_text("Running")
    page.get_by_role("button", name="Cancel").focus()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Cancel run?")
    page.keyboard.press("Escape")
    press(page, "Suspend", confirm=True)
    run.wait("Suspended")
    assert "cancel" not in run.get()["spec"]
    press(page, "Resume")
    run.wait("Running", attempt=2)
    press(page, "Cancel", confirm=True)
    expect(page.locator("#explanation")).to_contain_text("Cancelled")
    expect(page.locator("#heading button")).to_have_text(["Rerun", "Delete"])
    press(page, "Rerun", confirm=True)
    run.wait_until(lambda status: status["revision"] == 2)
    press(page, "Delete", confirm=True)
    expect(page.get_by_text("No runs yet")).to_be_visible()

    page.go_back()
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
    page.errors[:] = [each for each in page.errors if "404" not in each]


def test_a_reader_of_one_namespace_is_offered_no_action(ns, page, tmp_path):
    ns.shell("forever")
    ns.kubectl("create", "serviceaccount", "reader")
    ns.kubectl("create", "role", "reader", "--verb=get,list,watch", "--resource=trainingruns")
    ns.kubectl("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={ns.name}:reader")
    token = ns.kubectl("create", "token", "reader").stdout.strip()
    with dashboard(rewritten(ns, tmp_path, user={"token": token})) as address:
        page.goto(address)
        expect(page.locator("h1")).to_have_text(f"Runs in {ns.name}")
        follow(page, "run")
        expect(page.locator("h1")).to_contain_text("Running")
        expect(page.locator("main button")).to_have_count(0)
        follow(page, "Logs")
        expect(page.get_by_text("No lines")).to_be_visible()
        page.close()


def test_a_pipeline_is_a_graph_and_a_sweep_a_leaderboard(ns, home):
    sweep = {
        "parameters": [{"name": "x", "values": [1, 3]}, {"name": "kind", "values": [MARKUP]}],
        "objective": {"metric": "score", "direction": "Maximize"},
        "parallelism": 2,
    }
    steps = [
        {"name": "tune", "sweep": sweep},
        {"name": "train", "after": ["tune"], "command": ["false"]},
        {"name": "test", "after": ["train"]},
    ]
    ns.python("for step in (1, 2): log_metric('score', step * PARAMETERS['x'], step)", steps=steps)
    page = home
    follow(page, "run")
    expect(page.locator(".graph .state")).to_have_text(["Succeeded", "Failed", "Skipped"])
    assert page.locator(".edge").evaluate_all("all => all.map(each => each.dataset.edge)") == [
        "tune train",
        "train test",
    ]
    expect(page.locator("#diagnosis h2")).to_have_text("Last failure of train")
    fits_a_phone(page)

    page.locator("#step-tune").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#leaderboard tbody th")).to_have_text(["trial-1 best", "trial-0"])
    expect(page.locator("#leaderboard")).to_contain_text(MARKUP)
    assert lines_of(page, 2) == [[3, 6], [1, 2]]
    expect(page.locator("figure .legend li")).to_have_text(["trial-1", "trial-0"])
    expect(page.locator(".coordinates .axis")).to_have_text(["x", "kind", "score"])
    expect(page.locator(".coordinates polyline")).to_have_count(2)
    fits_a_phone(page)
    follow(page, "Logs")
    expect(page.locator("#children a")).to_have_text(["trial-0", "trial-1"])

    follow(page, "Runs")
    expect(page.locator("#list tbody tr")).to_have_count(1)
    page.get_by_label("Steps and trials").check()
    expect(page.locator("#list tbody tr")).to_have_count(5)


def test_a_schedule_has_its_history_and_champion(ns, home):
    page = home
    follow(page, "Schedules")
    expect(page.get_by_text("No schedules")).to_be_visible()
    ns.use_storage()
    script = "log_metric('score', 1); open(os.environ['TRAININGRUN_OUTPUT_DIR'] + '/m', 'w').write('m')"
    spec = {
        "image": IMAGE,
        "command": ["python", "-c", PYTHON_PRELUDE + script],
        "register": {"name": ns.name, "alias": "top"},
    }
    ns.create(
        "trainingschedules",
        "yearly",
        apiVersion="trainingrun.dev/v1alpha1",
        kind="TrainingSchedule",
        spec={"schedule": "0 0 1 1 *", "template": {"spec": spec}},
    )
    follow(page, "yearly")
    press(page, "Run now")
    expect(page.locator("h1")).to_contain_text("Succeeded")
    follow(page, "yearly")
    expect(page.locator("#champion")).to_contain_text(f"{ns.name}/1 @top")
    expect(page.locator("#history tbody tr")).to_contain_text(["score=1"])
    fits_a_phone(page)
    press(page, "Suspend")
    expect(page.locator("h1")).to_contain_text("Suspended")
    press(page, "Resume")
    expect(page.locator("h1")).to_contain_text("Scheduled")
    follow(page, "Schedules")
    expect(page.locator("#list")).to_contain_text(f"{ns.name}/1 @top")
    follow(page, "yearly")
    press(page, "Delete", confirm=True)
    expect(page.get_by_text("No schedules")).to_be_visible()


def test_gpus_held_and_waited_for_by_namespace(ns, page):
    ns.shell("forever", "holds", gpu={"count": 1})
    ns.shell("forever", "waits", gpu={"count": 64})
    with dashboard(ns.kubeconfig) as address:
        page.goto(address.replace("/?", "/gpus?"))
        expect(page.locator(f"#namespace-{ns.name} .number").first).to_have_text("1")
        expect(page.locator(f"#namespace-{ns.name} .number").nth(1)).to_have_text("64")
        expect(page.get_by_role("row", name=f"waits {ns.name}")).to_contain_text("Unschedulable")
        fits_a_phone(page)
        follow(page, ns.name)
        expect(page.locator("#list tbody tr")).to_have_count(2)
        expect(page.get_by_label("Namespace")).to_have_value(ns.name)
        page.close()


def test_it_says_what_cannot_be_reached_and_recovers(ns, page, tmp_path):
    ns.python("log_metric('loss', 1)").wait("Succeeded")
    server = yaml.safe_load(ns.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    with (
        Proxy(server) as api,
        Proxy(ns.cluster.env["MLFLOW_TRACKING_URI"]) as mlflow,
        dashboard(
            rewritten(ns, tmp_path, {"server": api.url}), "-n", ns.name, MLFLOW_TRACKING_URI=mlflow.url
        ) as address,
    ):
        banner = page.locator("#outage")
        page.goto(address)
        expect(page.locator("#list")).to_contain_text("Succeeded")
        api.cut()
        expect(banner).to_contain_text("cannot reach the cluster")
        ns.apply({"suspend": True}, "meanwhile")
        api.restore()
        expect(page.locator("#list")).to_contain_text("meanwhile")
        expect(banner).to_be_hidden()

        mlflow.cut()
        follow(page, "run")
        expect(page.locator(".chart")).to_contain_text(f"MLflow at {mlflow.url} cannot be reached")
        mlflow.restore()
        assert lines_of(page, 1) == [[1]]
        api.cut()
        expect(banner).to_contain_text("cannot reach the cluster")
        expect(page.locator("h1")).to_contain_text("Succeeded")
        api.restore()
        expect(banner).to_be_hidden()
        page.close()
