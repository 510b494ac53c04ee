"""Run folders with chosen numbers, written in the scripts' format."""

import json

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dqn_report.names import IDEAS


def write_events(path, scalars):
    """scalars maps a tag to its {step: value}."""
    with path.open("wb") as file:
        for tag, points in scalars.items():
            for step, value in points.items():
                event = Event(step=step, summary=Summary(value=[Summary.Value(tag=tag, simple_value=value)]))
                RecordWriter(file).write(event.SerializeToString())


def write_run(root, name, seed, score, scalars=None, script=None, env_id="CartPole-v1", **settings):
    """A finished run of 1,000 steps, or an unfinished one if the score is None."""
    folder = root / f"run{len(list(root.glob('run????'))):04}"
    folder.mkdir(parents=True)
    script = script or name
    config = {"format_version": 1, "script": script, "exp_name": name, "seed": seed, "run_dir": str(folder)}
    config |= {"env_id": env_id, "env_kwargs": {}, "gamma": 0.99}
    config |= dict.fromkeys(IDEAS if script == "rainbow" else [], True) | settings
    (folder / "config.json").write_text(json.dumps(config))
    if score is not None:
        result = {"eval_return": score, "start_q": 110, "start_discounted_return": 90}
        (folder / "result.json").write_text(json.dumps(result | {"steps": 1000, "steps_per_second": 500, "seconds": 2}))
    if scalars:
        write_events(folder / "events.out.tfevents.1", scalars)
    return folder
