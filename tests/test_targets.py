import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import build, only, scripts, settings, train

ATOMS = torch.tensor([-1.0, 0, 1])
distributional = scripts("c51", "rainbow")


class Fixed:
    """A network that gives the same outputs, one for each action, in every state."""

    def __init__(self, outputs, atoms=None):
        self.outputs, self.atoms = torch.as_tensor(outputs).float()[None], atoms

    def logits(self, obs):
        return self.outputs[..., None] if self.atoms is None else self.outputs

    def __call__(self, obs):
        return self.outputs if self.atoms is None else self.outputs.softmax(2) @ self.atoms


def one(script, reward, discount):
    return script.Batch(None, torch.tensor([0]), torch.tensor([reward]), torch.tensor([discount]), None)


def target_of(script, online, target, reward, discount, *ideas):
    extra = [settings(script, only(*ideas))] if script.SCRIPT == "rainbow" else []
    return script.compute_target(online, target, one(script, reward, discount), *extra)[0].tolist()


def loss_of(script, online, target, batch, flags):
    outcome = script.compute_loss(online, target, batch, settings(script, flags))
    return outcome if isinstance(outcome, tuple) else (outcome, None)


@scripts(but=["c51"])
@pytest.mark.parametrize(("discount", "expected"), [(0.5, 6), (0.0, 1)])
def test_the_target_bootstraps_by_the_discount(script, discount, expected):
    assert target_of(script, Fixed([3, 10]), Fixed([3, 10]), 1.0, discount) == expected


@scripts("double_dqn", "rainbow")
def test_double_lets_the_online_network_pick(script):
    assert target_of(script, Fixed([1, 2]), Fixed([5, 3]), 1.0, 0.5, "double") == 2.5


@scripts(but=["double_dqn", "c51"])
def test_without_double_the_target_network_picks(script):
    assert target_of(script, Fixed([1, 2]), Fixed([5, 3]), 1.0, 0.5) == 3.5


@scripts(but=["c51"])
@pytest.mark.parametrize(("name", "expected"), [("mse", 9), ("huber", 2.5)])
def test_loss_by_hand(script, name, expected):
    flags = f"--loss {name} {only() * (script.SCRIPT == 'rainbow')}"
    loss, error = loss_of(script, Fixed([4, 0]), Fixed([0, 0]), one(script, 1.0, 0.5), flags)
    assert loss.tolist() == [expected]
    assert error is None or error.tolist() == [-3]


@distributional
@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [(0.0, 0.5, [0.1, 0.65, 0.25]), (5.0, 0.5, [0, 0, 1]), (0.5, 0.0, [0, 0.5, 0.5])],
    ids=["lands on an atom", "past the end", "terminal"],
)
def test_projection_keeps_all_the_mass(script, reward, discount, expected):
    network = Fixed(torch.tensor([[0.9, 0.05, 0.05], [0.2, 0.3, 0.5]]).log(), ATOMS)
    assert target_of(script, network, network, reward, discount, "distributional") == pytest.approx(expected, abs=1e-6)


@distributional
def test_rounding_never_passes_the_last_atom(script):
    atoms = torch.linspace(0, 200, 100)
    rows = script.project(atoms + torch.tensor([[0.0], [1e-5], [300]]), torch.full((3, 100), 0.01), atoms)
    assert rows.sum(1).tolist() == pytest.approx([1, 1, 1])
    assert rows.min() >= 0


@distributional
@given(n=st.integers(2, 12), low=st.integers(-9, 9), width=st.integers(1, 20), seed=st.integers(0, 999))
def test_projection_equals_the_papers_formula(script, n, low, width, seed):
    rng, atoms = np.random.default_rng(seed), np.linspace(low, low + width, n)
    values, probs = rng.choice([*atoms, *rng.uniform(low - 3, low + width + 3, n)], n), rng.dirichlet(np.ones(n))
    clipped, gap = values.clip(low, low + width), width / (n - 1)
    expected = [sum(p * max(0, 1 - abs(v - atom) / gap) for v, p in zip(clipped, probs, strict=True)) for atom in atoms]
    found = script.project(*(torch.tensor(x, dtype=torch.float32) for x in (values[None], probs[None], atoms)))
    assert found[0].tolist() == pytest.approx(expected, abs=1e-4)


@distributional
def test_a_confident_mistake_keeps_its_gradient(script):
    logits, atoms = torch.tensor([[0.0, -20]], requires_grad=True), torch.tensor([0.0, 1])
    loss, _ = loss_of(script, Fixed(logits, atoms), Fixed([[0, 0]], atoms), one(script, 1.0, 0.0), "")
    loss.sum().backward()
    assert [loss.item(), *logits.grad[0].tolist()] == pytest.approx([20, 1, -1])


@scripts("rainbow")
def test_the_priority_is_the_kl_divergence(script):
    network = Fixed([[-99, 0, 0]], ATOMS)
    loss, error = loss_of(script, network, network, one(script, 0.5, 0.0), "")
    assert (loss.item(), error.item()) == pytest.approx((math.log(2), 0), abs=1e-6)


@scripts("rainbow")
def test_double_picks_among_distributions(script):
    online, target = Fixed([[0, 0, 99], [99, 0, 0]], ATOMS), Fixed([[0, 99, 0], [0, 0, 99]], ATOMS)
    assert target_of(script, online, target, 0.0, 1.0, "double", "distributional") == pytest.approx([0, 1, 0])
    assert target_of(script, online, target, 0.0, 1.0, "distributional") == pytest.approx([0, 0, 1])


@scripts()
@pytest.mark.parametrize("tau", [1, 0.25])
def test_syncs_come_on_their_own_schedule(script, tau, tmp_path, monkeypatch):
    states, end_step = [], script.Run.end_step

    def record(run, *rest):
        states.append([torch.nn.utils.parameters_to_vector(net.parameters()) for net in (run.online, run.target)])
        end_step(run, *rest)

    monkeypatch.setattr(script.Run, "end_step", record)
    train(script, tmp_path, f"--train-frequency 4 --target-network-frequency 10 --tau {tau} --total-timesteps 90")
    for step in range(41, 91):
        (online, target), (_, before) = states[step - 1], states[step - 2]
        torch.testing.assert_close(target, tau * online + (1 - tau) * before if step % 10 == 0 else before)


@scripts()
@pytest.mark.parametrize("limit", [0.01, 0])
def test_the_optimizer_is_torchs_adam_with_clipping_and_decay(script, limit):
    flags = f"--max-grad-norm {limit} --adam-eps 0.01 --learning-rate 0.1 --total-timesteps 8 --learning-starts 0"
    (_, args, _), networks = build(script, flags), [torch.nn.Linear(3, 2) for _ in range(2)]
    ours, theirs = networks
    theirs.load_state_dict(ours.state_dict())
    optimizer = script.Adam(ours, script.flatten(*ours.parameters()), args)
    reference = torch.optim.Adam(theirs.parameters(), eps=0.01)
    for step, x in enumerate(torch.randn(8, 3), 1):
        optimizer.minimize(ours(x).square().sum(), step)
        reference.param_groups[0]["lr"] = 0.1 * (9 - step) / 8
        reference.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), limit or math.inf)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
