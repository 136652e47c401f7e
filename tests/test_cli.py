"""What users type: help, settings, and the refusal of bad input."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import ibrun
from ibrun.options.building import SHIPPED, options_in
from ibrun.options.settings import as_typed, flatten


def settings(ibrun_in, line):
    status, out, err = ibrun_in(f"{line} --cfg")
    assert status == 0, err
    return list(yaml.safe_load_all(out))


def test_help_gives_the_defaults_that_a_run_gets_and_one_name_for_each_key(ibrun_in):
    shown = dict(re.findall(r"^  ([a-z_.]+): (\S+)", ibrun_in("--help")[1], re.MULTILINE))
    (config,) = settings(ibrun_in, "experiment=tishby_12bit")
    real = {key: as_typed(value) for key, value in flatten(config).items() if key in shown}
    assert {"measure.points", "optimizer.lr", "architecture.widths"} <= real.keys()
    assert real.items() <= shown.items()
    assert [key for key in shown if key.endswith("finite_sample_constant")] == ["theory.finite_sample_constant"]
    assert "measure.points: 300" in ibrun_in("measure --help")[1]


@pytest.mark.slow
def test_plot_needs_neither_torch_nor_numba_and_help_needs_no_torch(ibrun_in):
    assert ibrun_in("experiment=figure_6 epochs=1 repeats=2 architecture.depth=1 figure.formats=[] output=out")[0] == 0
    code = """
import sys
sys.modules["sparse"] = None  # if it is installed, xarray imports it, and it imports Numba
from ibrun.cli.main import run
assert run(["plot", "out", "animate=true", "figure.formats=png"]) == 0
assert not {"torch", "numba"} & sys.modules.keys()
assert run(["--help"]) == 0
assert "torch" not in sys.modules
"""
    text = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert all(word in text for word in ("ibrun paper", "tishby_12bit", "published", "repeats: 50", "bounds.sizes"))
    names = {path.name for path in Path("out").rglob("*")}
    assert {"figure_6.png", "gradient_snr.png", "information_plane.gif"} <= names


@pytest.mark.parametrize("group", options_in(SHIPPED))
@pytest.mark.slow
def test_every_option_composes(ibrun_in, group):
    for option in options_in(SHIPPED)[group]:
        needs = {"file": "dataset.path=a.csv", "exact": "architecture.quantize_bits=8"}.get(option, "")
        assert settings(ibrun_in, f"{group}={option} {needs}")[0]["seed"] == 0


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("text", ("sgd", 0.004, 256, 0.85, None, None, "fan_in")),
        ("published", ("adam", 0.0004, None, 0.85, 49, None, "fan_in")),
        ("released", ("adam", 0.0004, 512, 0.8, 29, None, "fan_in")),
        ("saxe", ("adam", 0.0004, 256, 0.8, None, 0.07, "fan_out")),
        ("published optimizer=sgd batch=b32 sample.fraction=0.1", ("sgd", 0.004, 32, 0.1, 49, None, "fan_in")),
        ("saxe estimator.bins=10 architecture=tapered", ("adam", 0.0004, 256, 0.8, 10, None, "fan_out")),
        ("saxe estimator=auto", ("adam", 0.0004, 256, 0.8, None, None, "fan_out")),
        ("mnist estimator.bins=10", ("adam", 0.0004, 256, 1, 10, None, "fan_in")),
        ("saxe_mnist optimizer=adam", ("adam", 0.0004, 128, 1, None, None, "fan_in")),
        ("text experiment=figure_2", ("sgd", 0.004, 256, 0.85, None, None, "fan_in")),
    ],
)
def test_protocols_set_their_keys_and_what_is_typed_wins(ibrun_in, protocol, expected):
    (c,) = settings(ibrun_in, f"protocol={protocol}")
    training = (c["optimizer"]["name"], c["optimizer"]["lr"], c["batch"]["size"], c["sample"]["fraction"])
    assert (*training, *map(c["estimator"].get, ("bins", "width")), c["architecture"]["init"]) == expected


@pytest.mark.parametrize("line", ["-m seed=0,1 epochs=5", "epochs=5 -m seed=0,1", "seed=range(2) epochs=5"])
def test_sweeps_work_wherever_the_flag_stands(ibrun_in, line):
    assert [config["seed"] for config in settings(ibrun_in, line)] == [0, 1]


def test_experiments_keep_their_own_sweeps_unless_the_key_is_typed(ibrun_in):
    assert len(settings(ibrun_in, "experiment=figure_3,figure_5")) == 9
    assert [c["sample"]["fraction"] for c in settings(ibrun_in, "experiment=figure_3 sample.fraction=0.2")] == [0.2]


def test_text_stays_text(ibrun_in):
    (config,) = settings(ibrun_in, "dataset=file 'dataset.path=Größe (1) ${x}.csv' dataset.label=1.10")
    assert (Path(config["dataset"]["path"]).name, config["dataset"]["label"]) == ("Größe (1) ${x}.csv", "1.10")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("epoch=5", "Did you mean epochs?"),
        ("+lr=0.1", "optimizer.lr"),
        ("~epochs", "key=value"),
        ("experiment=tishby", "Did you mean tishby_12bit?"),
        ("optimizer.lr=0.1,nan", "optimizer.lr takes numbers"),
        ("architecture.depth=1,2,-1", "architecture.depth"),
        ("architecture.activation=tanh,swish", "softsign"),
        ("architecture.widths=5", "takes a list"),
        ("architecture.widths=[3,0]", "architecture.widths"),
        ("architecture.widths=[[3]]", "architecture.widths"),
        ("architecture.widths=[3", "Cannot read"),
        ("architecture.widths=[] architecture.depth=2", "no width"),
        ("epochs=many", "epochs"),
        ("epochs=2.5", "epochs"),
        ("epochs=null", "epochs"),
        ("epochs=1 epochs=2", "twice"),
        ("epochs=", "no value"),
        ("sample.fraction=0.5,85", "to 1, not 85"),
        ("sample.fraction=0.5,0.00001", "no example"),
        ("sample=p05,all measure.data=test", "no rows"),
        ("sample=p05,p45 sample.fraction=0.3", "changes nothing"),
        ("architecture=tishby,cnn", "need images"),
        ("estimator=binning,exact", "quantize_bits"),
        ("estimator=kde estimator.bins=10", "does not apply"),
        ("optimizer.noise=0.1", "optimizer=sgld"),
        ("dataset=file dataset.path=none.csv", "does not exist"),
        ("repeats=100000 epochs=100000 measure.every=1", "GB of memory"),
        ("seed=range(200) epochs=range(1,200)", "limit"),
        ("hydra.run.dir=x", "output=DIR"),
        ("hydra/launcher=joblib hydra.launcher.jobs=2", "jobs"),
        ("experiment=generalization_bounds sample=p05", "no effect"),
        ("experiment=generalization_bounds optimizer=adam bounds.sigmas=[1]", "no effect"),
        ("theory.delta=0.3", "experiment=compression_bound"),
        ("experiment=compression_bound study.delta=0.3", "Did you mean theory.delta?"),
        ("experiment=noisy_networks theory.bins=3", "no key"),
        ("architecture.batch_norm=true batch.size=32,1", "one example at a time"),
        ("device=cuda hydra/launcher=submitit_local", "hydra.launcher.gpus_per_node=1"),
        ("estimator.bins=10 estimator.width=0.1", "only one"),
        ("dataset.path=a.csv", "dataset=file"),
        ("experiment=description_length epochs=3", "no effect"),
        ("experiment=description_length optimizer=adam", "no effect"),
        ("epochs.first=3", "no key"),
        ("measure=3", "group of keys"),
        ("--epochs 5", "epochs=VALUE"),
        ("--frobnicate", "--help"),
        ("papers", "not a command"),
        ("paper seed=0,1", "one value"),
        ("plot nowhere", "no ibrun results"),
        ("plot", "needs a folder"),
        ("measure . epochs=3", "cannot change"),
    ],
)
def test_bad_input_is_refused_in_a_line_before_anything_is_written(ibrun_in, line, cause):
    status, out, err = ibrun_in(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("b", ["b"]), ("[Höhe]", ["Höhe"]), ("a,b", ["a", "b"]), ("[first name,1.10,no]", ["first name", "1.10", "no"])],
)
def test_column_names_are_read_as_people_type_them(ibrun_in, typed, expected):
    (config,) = settings(ibrun_in, f"dataset=file dataset.path=a.csv 'dataset.ignore={typed}'")
    assert config["dataset"]["ignore"] == expected


@pytest.mark.parametrize("line", ["banana=3", "experiment=resnet", "estimator=mine", "architecture.kernel=3"])
def test_nothing_is_suggested_unless_it_is_close(ibrun_in, line):
    status, _, err = ibrun_in(line)
    assert status == 2
    assert "Did you mean" not in err


def test_hydras_spellings_are_accepted(ibrun_in):
    status, out, _ = ibrun_in("-c job epochs=1e4 repeats=3")
    assert (status, yaml.safe_load(out)["epochs"]) == (0, 10_000)


def own_file(name, text):
    path = Path("own") / f"{name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


GLOBAL = "# @package _global_\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("mine", f"\ufeff{GLOBAL}epochs: 7\n", "BOM"),
        ("mine", f"{GLOBAL}epocs: 7\n", "epocs"),
        ("mine", f"{GLOBAL}epochs: [7\n", "Cannot read"),
        ("mnist", f"{GLOBAL}epochs: 7\n", "Rename"),
        ("mine", f"{GLOBAL}theory:\n  delta: 0.3\n", "no effect"),
        ("mine", f"{GLOBAL}estimator:\n  bins: 9\n  variance: 0.3\n", "estimator=kde"),
        ("mine", f"{GLOBAL}defaults:\n  - override /hydra/launcher: joblib\n", "command line"),
        ("mine", f"{GLOBAL}hydra:\n  run:\n    dir: here\n", "output=DIR"),
        ("mine", f"{GLOBAL}hydra:\n  sweeper:\n    params:\n      epocs: 1,2\n", "epocs"),
        ("mine", f"{GLOBAL}defaults:\n  - override /optimizer: adam\ntask: description_length\n", "no effect"),
    ],
)
def test_what_a_users_experiment_sets_is_obeyed_or_refused(ibrun_in, name, text, cause):
    own_file(f"experiment/{name}", text)
    status, _, err = ibrun_in(f"--config-dir own experiment={name} --cfg")
    assert status == 2
    assert cause in err


def test_a_users_experiment_wins_over_its_protocol(ibrun_in):
    keys = "epochs: 7\nrepeats: ${epochs}\nestimator: {bins: 10}\nstudy: compression_bound\ntheory: {delta: 0.2}\n"
    own_file("experiment/mine", f"{GLOBAL}defaults:\n  - override /protocol: saxe\n{keys}")
    (config,) = settings(ibrun_in, "--config-dir own experiment=mine epochs=9")
    assert (config["estimator"]["bins"], config["estimator"]["width"]) == (10, None)
    assert (config["repeats"], config["architecture"]["init"], config["study"]["delta"]) == (9, "fan_out", 0.2)
    assert settings(ibrun_in, "--config-dir own experiment=mine estimator=kde")[0]["estimator"]["name"] == "kde"


@pytest.mark.parametrize("group", sorted(options_in(SHIPPED).keys() - {"task"}))
@pytest.mark.slow
def test_a_copy_of_a_shipped_file_means_the_same(ibrun_in, group):
    name = options_in(SHIPPED)[group][-1]
    own_file(f"{group}/copy", (SHIPPED / group / f"{name}.yaml").read_text("utf-8"))
    copy, original = settings(ibrun_in, f"--config-dir own {group}=copy"), settings(ibrun_in, f"{group}={name}")
    assert copy[0] | {"protocol": ""} == original[0] | {"protocol": ""}
    assert "copy" in ibrun_in("--config-dir own --help")[1]


@pytest.mark.parametrize(
    "line",
    [
        "protocol=saxe architecture=tapered estimator.bins=10 optimizer.lr=1e-5 seed=3",
        "experiment=compression_bound theory.delta=0.2",
        "experiment=generalization_bounds optimizer=adam",
        "dataset=file dataset.path=a.csv objective=vib batch=full",
    ],
)
def test_printed_settings_are_an_experiment_that_gives_the_same_job(ibrun_in, line):
    first = ibrun_in(f"{line} --cfg")[1].split("---\n")[0]
    own_file("experiment/shared", first)
    assert ibrun_in("--config-dir own experiment=shared --cfg")[:2] == (0, first)


def test_a_finished_jobs_config_is_an_experiment_that_reuses_the_job(ibrun_in):
    assert ibrun_in("protocol=released epochs=2 repeats=1 figure.formats=[] output=out")[0] == 0
    own_file("experiment/shared", GLOBAL + ibrun.load("out").config)
    assert "Reusing 1 of 1" in ibrun_in("--config-dir own experiment=shared figure.formats=[] output=out")[1]


def test_the_first_screen_of_help_is_enough_to_start(ibrun_in):
    screen = "\n".join(ibrun_in("--help")[1].splitlines()[:24])
    for words in ("experiment=tishby_12bit", "depth=1,2,3", "ibrun paper", "ibrun plot", "ibrun compare", "outputs/"):
        assert words in screen


def test_a_file_without_a_target_changes_a_shipped_option(ibrun_in):
    own_file("architecture/small", "widths: [3, 2]\n")
    own_file("optimizer/quick", "name: adam\nlr: 0.01\nnoise: null\n")
    (config,) = settings(ibrun_in, "--config-dir own architecture=small optimizer=quick")
    assert (config["architecture"]["widths"], config["optimizer"]["name"]) == ([3, 2], "adam")


def test_a_library_outside_site_packages_counts_by_its_version_and_code_beside_it_by_its_text(ibrun_in, monkeypatch):
    """``pip install --target`` makes such a folder. Following this library's imports would exhaust Python's stack."""
    files = {f"deep/part_{number}.py": f"def load(): import deep.part_{number + 1}" for number in range(300)}
    files["deep/__init__.py"] = "def make(): import deep.part_0"
    files["deep-1.5.dist-info/METADATA"] = "Name: deep\nVersion: 1.5\n"
    files["deep-1.5.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    files["beside.py"] = "import deep\ndef make(): pass"
    for name, text in files.items():
        Path("target", name).parent.mkdir(parents=True, exist_ok=True)
        Path("target", name).write_text(text)
    monkeypatch.syspath_prepend("target")
    own_file("architecture/library", "_target_: deep.make\n")
    own_file("architecture/beside", "_target_: beside.make\n")

    def source(name):
        return settings(ibrun_in, f"--config-dir own architecture={name}")[0]["architecture"]["_source_"]

    assert source("library") == "1.5"
    before = source("beside")
    Path("target/beside.py").write_text(files["beside.py"] + "  # edited")
    assert source("beside") != before
