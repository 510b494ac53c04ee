import pytest

import dqn
import rainbow
from support import SHORT, curve, read_json, refusal, scripts, settings, train

BAD = {
    "--gamma 1.5": "--gamma",
    "--learning-rate nan": "--learning-rate",
    "--adam-eps inf": "--adam-eps",
    "--batch-size 0": "--batch-size",
    "--batch-size 2.5": "--batch-size",
    "--seed -1": "--seed",
    "--tau 0": "--tau",
    "--hidden-sizes 64 0": "--hidden-sizes",
    "--hidden-sizes": "--hidden-sizes",
    "--max-episode-steps 0": "--max-episode-steps",
    "--learning-starts 500": "--learning-starts",
    "--train-frequency 500": "--total-timesteps",
    "--buffer-size 4": "--buffer-size",
    "--buffer-size 1e12": "--buffer-size needs 136,000.0 GB",
    "--env-id CartPol-v1": "Did you mean: `CartPole`",
    "--env-id Taxi-v3": "Taxi-v4",
    "--env-id nowhere:Task-v0": "module nowhere",
    "--env-id json.nowhere:Task-v0": "module json.nowhere",
    "--target-network-frequency 201": "never sync",
    "--env-id a:b:c": "--env-id",
    "--env-id Pendulum-v1": "continuous actions",
    '--env-id Spaces-v0 --env-kwargs {"space":"sequence"}': "no fixed size",
    '--env-kwargs {"colour":1}': "colour",
    "--env-kwargs {colour:1}": "--env-kwargs",
    "--env-kwargs [1]": "JSON object",
    "--preset atari-100k": "Atari game",
    "--preset nintendo": "--preset",
    "--torso nature": "--torso",
    "--run-dir /dev/null/run": "cannot write",
    "--learning-rat 1": "--learning-rat",
}
BAD_FOR_IDEAS = {
    "--v-min 5 --v-max 5": "below --v-max",
    "--v-max nan": "--v-max",
    "--env-id Fork-v0 --v-max 5": "give both",
    "--n-atoms 1": "--n-atoms",
    "--n-step 0": "--n-step",
    "--n-step 30 --buffer-size 20": "--n-step",
    "--prioritized-replay-beta 2": "--prioritized-replay-beta",
    "--no-noisy --start-e 0.1 --end-e 0.5": "--end-e",
    "--no-per --prioritization rank": "--prioritization needs --per",
    "--no-multi-step --n-step 5": "--n-step needs --multi-step",
    "--loss huber": "--loss needs --no-distributional",
    "--end-e 0.3": "--end-e needs --no-noisy",
}


def run(script, flags):
    return script.train(settings(script, f"{SHORT} {flags}"))


@scripts()
def test_nonsense_is_refused_by_name_and_leaves_nothing(script, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for flags, expected in (BAD | BAD_FOR_IDEAS if script is rainbow else BAD).items():
        assert expected in refusal(capsys, run, script, flags), flags
    assert not list(tmp_path.iterdir())


@scripts()
def test_every_number_flag_has_a_range(script, capsys):
    for name, value in vars(script.Args()).items():
        if type(value) in (int, float):
            flag = f"--{name.replace('_', '-')}"
            for bad in ("nan", "inf", "-1"):
                assert f"{flag}: must be" in refusal(capsys, settings, script, f"{flag} {bad}")


def test_numbers_may_be_typed_as_people_type_them():
    assert {settings(dqn, f"--total-timesteps {word}").total_timesteps for word in ("1e5", "100_000", "100000.0")} == {
        100_000
    }


@pytest.mark.parametrize(
    ("env_id", "preset"),
    [
        ("Taxi-v4", "taxi"),
        ("Acrobot", "acrobot"),
        ("gymnasium:MountainCar-v0", "mountaincar"),
        ("MinAtar/Asterix-v1", "minatar"),
        ("PongNoFrameskip-v4", "atari"),
        ("MountainCarContinuous-v0", ""),
        ("mine/Taxi-v0", ""),
    ],
)
def test_only_a_known_id_picks_its_task_s_preset(env_id, preset):
    assert dqn.family(env_id) == preset


def test_a_flag_beats_the_preset_that_the_id_picks():
    args = settings(dqn, "--env-id ALE/Pong-v5 --batch-size 128")
    assert (args.batch_size, args.buffer_size) == (128, 1_000_000)


def test_a_soft_update_comes_at_every_step_unless_told_otherwise():
    assert settings(dqn, "--tau 0.005").target_network_frequency == 1
    assert settings(dqn, "--tau 0.005 --target-network-frequency 100").target_network_frequency == 100


@scripts()
def test_within_a_preset_the_scripts_share_their_common_settings(script):
    for preset in dqn.PRESETS:
        ours, base, full = (
            vars(settings(s, f"--env-id ALE/Pong-v5 --preset {preset}")) for s in (script, dqn, rainbow)
        )
        assert {name for name in ours if ours[name] != base.get(name, full[name])} <= {"exp_name"}


@scripts()
def test_help_shows_the_defaults_that_will_be_used(script, capsys):
    with pytest.raises(SystemExit) as stop:
        settings(script, "--env-id ALE/Pong-v5 --help")
    text = " ".join(capsys.readouterr().out.replace("│", " ").split())
    assert stop.value.code == 0
    assert "transitions kept for replay (default: 1000000)" in text
    assert "(default: atari)" in text
    assert text.count("(default:") == len(vars(script.Args()))


@scripts()
def test_a_run_folder_holds_what_the_manual_says(script, tmp_path):
    result = train(script, tmp_path, "--total-timesteps 400 --eval-frequency 150 --checkpoint-seconds 0")
    assert {path.name.split(".")[0] for path in tmp_path.iterdir()} == {"events", "config", "model", "result"}
    assert result == read_json(tmp_path / "result.json")
    assert result.keys() == {"eval_return", "eval_returns", "start_q", "start_discounted_return", "steps"} | {
        "steps_per_second",
        "seconds",
    }
    config = read_json(tmp_path / "config.json")
    assert (config["script"], config["format_version"], config["torso"]) == (script.SCRIPT, 1, "none")
    for tag in ("eval/episodic_return", "eval/start_q", "eval/start_discounted_return", "eval/seconds"):
        assert [step for step, _ in curve(tmp_path, tag)] == [150, 300, 400]
    for tag in ("charts/SPS", "losses/td_loss", "losses/q_values"):
        assert [step for step, _ in curve(tmp_path, tag)] == [400]
    assert curve(tmp_path, "charts/episodic_return") == curve(tmp_path, "charts/episodic_length")


def test_two_runs_never_share_a_folder_and_names_stay_in_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        run(dqn, "--env-id tasks:Fork-v0 --exp-name ../$(x)")
    assert [path.name.rsplit("__", 1)[0] for path in tmp_path.glob("runs/*")] == ["tasks_Fork-v0__..___x___1"] * 2


@scripts("dqn", "rainbow")
@pytest.mark.parametrize(
    ("fault", "cause"), [("reward", "reward of nan"), ("infinite", "reward of -inf"), ("observation", "observation")]
)
def test_a_nan_stops_the_run_and_names_the_step(script, fault, cause, tmp_path, capsys):
    with pytest.raises(SystemExit, match=cause):
        train(script, tmp_path, f'--env-id Faulty-v0 --env-kwargs {{"fault":"{fault}"}} --checkpoint-seconds 0')
    assert "step 55" in capsys.readouterr().err
    assert not (tmp_path / "result.json").exists()
    assert script.read_file(tmp_path / "checkpoint.pt")["step"] == 50


@scripts()
def test_a_diverging_loss_stops_the_run(script, tmp_path):
    with pytest.raises(SystemExit, match="loss or its gradient is NaN or infinite"):
        train(script, tmp_path, "--learning-rate 1e30")
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize(("fault", "kind"), [("init", TypeError), ("exception", FloatingPointError)])
def test_the_users_own_exception_keeps_its_traceback(fault, kind, tmp_path):
    with pytest.raises(kind, match="the user's own bug"):
        train(dqn, tmp_path, f'--env-id Faulty-v0 --env-kwargs {{"fault":"{fault}"}}')
