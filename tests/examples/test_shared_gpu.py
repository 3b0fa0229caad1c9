from harness.examples import PATIENCE, Example, metrics, step

CLASSIFIERS = ("small", "resnet", "dinov2")


def test_three_classifiers_train_on_one_node_at_once(ns, short, record_property):
    example = Example("shared-gpu")
    if short:
        example.steps["load"]["parameters"]["images"] = 400
    run = example.apply(ns)
    run.wait("Succeeded", timeout=PATIENCE)

    steps = {name: step(run, name) for name in CLASSIFIERS}
    pods = [each.pods()[0] for each in steps.values()]
    assert [pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods] == [
        {"arrikto.com/gpu": "1"}
    ] * 3
    assert all("podAffinity" in pod["spec"]["affinity"] for pod in pods)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 1
    spans = [pod["status"]["containerStatuses"][0]["state"]["terminated"] for pod in pods]
    assert max(span["startedAt"] for span in spans) < min(span["finishedAt"] for span in spans)

    accuracies = {name: metrics(each)["accuracy"] for name, each in steps.items()}
    assert min(accuracies.values()) >= (0.7 if short else 0.8), accuracies
    record_property(example.name, ", ".join(f"{name} {value:.3f}" for name, value in accuracies.items()))
