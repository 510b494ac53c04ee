import copy

import pytest
import torch

import dqn
from support import build, interrupted, refusal, resume, scripts, settings, train, weights

IMAGES = '--env-id Spaces-v0 --env-kwargs {"space":"bytes"} --buffer-size 200'


@pytest.mark.parametrize(
    ("flags", "device"),
    [
        ("", "cpu"),
        ("--env-id MinAtar/Breakout-v0", "cpu"),
        ("--hidden-sizes 1024", "cpu"),
        ("--hidden-sizes 512 512 --batch-size 32", "cuda"),
        (IMAGES, "cuda"),
    ],
)
def test_auto_takes_a_gpu_only_for_a_large_network(flags, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert dqn.set_up(settings(dqn, flags))[1].device == device


def test_an_absent_device_is_refused(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "--device cuda is not available" in refusal(capsys, build, dqn, "--device cuda")


@scripts()
def test_the_learning_rule_stays_on_the_device_and_gets_bytes(script, monkeypatch):
    """On the meta device, reading a value back or mixing in a CPU tensor is an error."""
    env, args, online = build(script, IMAGES)
    args.device, crossed, to = "meta", [], torch.Tensor.to
    online, buffer = online.to("meta"), script.ReplayBuffer(env, args)
    buffer.add(env.reset()[0], 0, 1.0, env.step(0)[0], False)
    monkeypatch.setattr(torch.Tensor, "to", lambda x, *a, **k: crossed.append(x) or to(x, *a, **k))
    batch = buffer.read(buffer.draw(4))
    assert [x.dtype for x in crossed if x.ndim == 4 and x.is_cpu] == [torch.uint8] * 2
    losses = script.compute_loss(online, copy.deepcopy(online), batch, args)
    loss = (losses[0] if isinstance(losses, tuple) else losses).mean()
    assert all(gradient.is_meta for gradient in torch.autograd.grad(loss, list(online.parameters())))


@scripts()
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_trains_and_resumes_as_the_cpu_does(script, device, tmp_path):
    if not torch.get_device_module(device).is_available():
        pytest.skip(f"no {device} device")
    train(script, tmp_path / "cpu", "--env-id Fork-v0")
    interrupted(script, tmp_path / "gpu", f"--env-id Fork-v0 --device {device}")
    resume(script, tmp_path / "gpu")
    torch.testing.assert_close(weights(tmp_path / "gpu"), weights(tmp_path / "cpu"), atol=0.02, rtol=0)
    assert train(script, tmp_path / "images", f"{IMAGES} --device {device}")["steps"] == 200


@scripts()
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda device")
def test_cuda_graphs_train_and_resume_as_the_plain_loss_does(script, tmp_path):
    """A graph replays fixed addresses, so it must see new noise, a synced target and a widened support."""
    train(script, tmp_path / "plain", "--env-id Fork-v0 --device cuda")
    interrupted(script, tmp_path / "graphs", "--env-id Fork-v0 --device cuda --compile")
    resume(script, tmp_path / "graphs")
    torch.testing.assert_close(weights(tmp_path / "graphs"), weights(tmp_path / "plain"), atol=0.02, rtol=0)
