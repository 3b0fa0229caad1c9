from harness import free_port
from harness.examples import PATIENCE, Example, metrics, script, step


def test_the_served_detector_finds_the_digits_that_were_kept_aside(ns, short, record_property):
    # The sandbox's pods share this machine's ports.
    example = Example("train-and-test", {"8080": str(free_port())})
    least = 0.6 if short else 0.8
    if short:
        example.steps["train"]["parameters"]["epochs"] = 1
        example.steps["test"]["gates"] = [gate | {"min": least} for gate in example.steps["test"]["gates"]]
    script(ns.cluster, "sample_data.py", "scenes", "s3://trainingrun/datasets/")
    run = example.apply(ns)
    run.wait("Succeeded", timeout=PATIENCE)

    pods = {name: step(run, name).pods()[0] for name in example.steps}
    [server] = [each for each in pods["test"]["spec"]["initContainers"] if each["name"] == "server"]
    assert server["restartPolicy"] == "Always"
    for container in (server, *(pod["spec"]["containers"][0] for pod in pods.values())):
        assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert "train.npz: 1990 images" in ns.log(pods["load"])
    assert '"POST /invocations HTTP/1.1" 200' in ns.log(pods["test"], "server")

    test = step(run, "test")
    scores = metrics(test)
    assert test.status["tracking"]["params"]["input_shape"] == "(-1, 64, 64)"
    assert scores["images"] == 10
    assert min(scores["precision"], scores["recall"]) >= least
    record_property(example.name, f"precision {scores['precision']:.2f}, recall {scores['recall']:.2f}")
