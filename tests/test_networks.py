import numpy as np
import pytest
import torch

from support import build, curve, scripts, train

dueling, noisy = scripts("dueling_dqn", "rainbow"), scripts("noisy_dqn", "rainbow")


@dueling
@pytest.mark.parametrize(("baseline", "expected"), [("mean", [[-1, 1], [-10, 10]]), ("max", [[-2, 0], [-20, 0]])])
def test_the_baseline_is_taken_over_actions(script, baseline, expected):
    advantage = torch.tensor([[1.0, 3], [10, 30]])
    assert script.combine(torch.zeros(2, 1), advantage, baseline).tolist() == expected
    by_atom = script.combine(torch.zeros(1, 1, 2), advantage.T[None], baseline)
    assert by_atom[0].T.tolist() == expected


@dueling
def test_each_stream_has_its_own_hidden_layer(script):
    *_, network = build(script, "--hidden-sizes 8 5")
    assert [name for name, p in network.named_parameters() if p.shape == (5, 8) and "sigma" not in name] == [
        "value.0.weight",
        "head.0.weight" if script.SCRIPT == "rainbow" else "advantage.0.weight",
    ]


@scripts("rainbow")
def test_rainbow_splits_value_and_advantage_atom_by_atom(script):
    *_, network = build(script)
    obs = torch.randn(3, 4)
    torch.testing.assert_close(network.logits(obs).mean(dim=1), network.value(network.torso(obs)))


@noisy
def test_sigma_is_scaled_by_the_inputs(script):
    layer = script.NoisyLinear(16, 4, 0.5)
    assert {*layer.weight_sigma.ravel().tolist(), *layer.bias_sigma.tolist()} == {0.125}


@noisy
def test_noise_is_factorised(script):
    layer = script.NoisyLinear(16, 4, 4.0)  # every sigma is 1
    script.noise_of(layer).copy_(script.draw_noise(np.random.default_rng(0), 20))
    x = np.random.default_rng(0).standard_normal(20, np.float32)
    f = torch.tensor(np.sign(x) * np.abs(x) ** 0.5)
    bias = layer(torch.zeros(16))
    torch.testing.assert_close(bias - layer.bias, f[16:])
    torch.testing.assert_close((layer(torch.eye(16)) - bias).T - layer.weight, f[16:, None] * f[:16])


@noisy
def test_a_large_noisy_layer_learns_alike_from_a_batch_and_from_its_halves(script):
    torch.manual_seed(0)
    layer, x = script.NoisyLinear(600, 500, 0.5), torch.randn(64, 600, requires_grad=True)
    script.noise_of(layer).copy_(script.draw_noise(np.random.default_rng(0), 1100))
    assert 32 <= layer.small_batch < 64  # so the two take different paths
    whole, halves = layer(x), torch.cat([layer(half) for half in x.chunk(2)])
    torch.testing.assert_close(halves, whole)
    gradients = [torch.autograd.grad(y.square().mean(dim=0).sum(), [x, *layer.parameters()]) for y in (halves, whole)]
    torch.testing.assert_close(*gradients)


def noise_seen(script, folder, monkeypatch, flags):
    """For each forward pass of the last layer in training: (episode, batch size, the layer, its noise)."""
    seen, episodes, forward, reset = [], [], script.NoisyLinear.forward, script.Env.reset

    def record(layer, x):
        if layer.training and layer.out_features in (2, 102):
            seen.append((len(episodes), len(x), id(layer), tuple(layer.noise_in.tolist())))
        return forward(layer, x)

    monkeypatch.setattr(script.NoisyLinear, "forward", record)
    monkeypatch.setattr(script.Env, "reset", lambda env, **options: episodes.append(1) or reset(env, **options))
    train(script, folder, flags)
    return seen


@noisy
@pytest.mark.parametrize("mode", ["step", "episode"])
def test_acting_noise_changes_only_when_it_should(script, mode, tmp_path, monkeypatch):
    seen = noise_seen(script, tmp_path, monkeypatch, f"--noise-resample {mode} --max-episode-steps 20")
    acting = [(episode, noise) for episode, size, _, noise in seen if size == 1]
    expected = 160 if mode == "step" else len({episode for episode, _ in acting})
    assert len(set(acting)) == len({noise for _, noise in acting}) == expected > 1


@noisy
def test_both_networks_draw_their_own_noise_for_each_update(script, tmp_path, monkeypatch):
    seen = noise_seen(script, tmp_path, monkeypatch, "--noise-resample episode")
    learning = {(layer, noise) for _, size, layer, noise in seen if size > 1}
    assert len(learning) == len({noise for _, noise in learning}) == 2 * 40


@noisy
def test_the_warm_up_tries_every_action(script, tmp_path, monkeypatch):
    actions, step = [], script.Env.step
    monkeypatch.setattr(script.Env, "step", lambda env, action: actions.append(action) or step(env, action))
    train(script, tmp_path, "--env-id Casino-v0 --learning-starts 190 --noise-resample episode --noisy-std 0.001")
    assert set(actions[:190]) == set(range(20))


@noisy
def test_evaluation_has_no_noise(script):
    env, args, network = build(script, "--eval-episodes 2")
    if script.SCRIPT == "rainbow":
        script.Support([network], args)
    noise, results = script.noise_of(network), []
    for seed in (0, 1):
        noise.copy_(script.draw_noise(np.random.default_rng(seed), len(noise)))
        results.append(script.evaluate(network, env, args))
    assert results[0] == results[1]
    assert network.training


@scripts(but=["noisy_dqn", "rainbow"])
@pytest.mark.parametrize(("fraction", "expected"), [(0, [0.1, 0.1]), (0.8, [0.55, 0.1])])
def test_epsilon_decays_in_a_straight_line(script, fraction, expected, tmp_path):
    train(script, tmp_path, f"--exploration-fraction {fraction} --end-e 0.1 --total-timesteps 250 --train-frequency 1")
    assert [value for _, value in curve(tmp_path, "charts/epsilon")] == pytest.approx(expected)
    assert script.linear_schedule(1, 0.1, 0, 0) == 0.1
