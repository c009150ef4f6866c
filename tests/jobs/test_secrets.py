"""Made-up secrets, in seeded random forms, reach no file that Lockstep writes."""

import base64
import json
import random
import string
import uuid
import zipfile
from pathlib import Path

import pytest

from benchmarks.constructed import Constructed
from jobs.launching import python, recorder
from support.nccl_logs import Log, write
from support.programs import Archive, analyze, flags, page_data, run

FORMS = [
    "{secret}",
    "--{name} {secret}",
    "--{name}={secret}",
    "-{letter} {secret}",
    "-{letter}{secret}",
    "{name}={secret}",
    "--set={name}.{name}={secret}",
    "--opts {NAME} {secret}",
    "--{name}=a=1,{name}={secret}",
    "--{name} https://host.example/data?{name}={secret}&x=1",
    "--{name}=postgres://user:{secret}@host.example/db",
    "--{name} s3://bucket/{secret}/part",
    '--{name} {{"{name}":"{secret}"}}',
    "--header Authorization:\\ Bearer\\ {secret}",
    "/home/user/{secret}/file.txt",
]
NAMES = ["token", "hub", "wandb", "data", "lr", "auth_header", "x", "conn", "pw", "dsn"]
SCRIPT = """
import json, os, sys, time, torch
net = torch.nn.Linear(2, 1)
sgd = torch.optim.SGD(net.parameters(), 0.1)
for step in range(8):
    net(torch.ones(2, 2)).sum().backward()
    sgd.step()
    time.sleep(0.3 * (step == 5))
message = open("message.txt").read()
exec(os.environ["ENDING"])
"""
ENDINGS = {
    "pass": 0,
    "raise KeyError(message)": 1,
    "sys.exit(message)": 1,
    "raise OSError(2, 'no such file', message) from ValueError(sys.argv)": 1,
    "raise ExceptionGroup(message, [ValueError(message)])": 1,
    "os._exit(9)": 9,
}


class Secrets:
    def __init__(self, seed):
        self.chance, self.made = random.Random(seed), []

    def letters(self, alphabet, least, most):
        return "".join(self.chance.choices(alphabet, k=self.chance.randint(least, most)))

    def secret(self):
        kinds = [
            self.letters(string.ascii_letters + string.digits, 10, 40),
            self.letters(string.ascii_lowercase, 8, 20),
            self.letters("0123456789abcdef", 16, 64),
            self.letters("123456789", 8, 20),
            self.chance.choice(["hf_", "sk-", "ghp_", "AKIA"]) + self.letters(string.ascii_letters, 16, 30),
            base64.b64encode(self.chance.randbytes(self.chance.randint(9, 32))).decode(),
            str(uuid.UUID(int=self.chance.getrandbits(128))),
            self.letters(string.ascii_letters + "!@%^*+~", 10, 16),
        ]
        self.made.append(self.chance.choice(kinds))
        return self.made[-1]

    def arguments(self, count=40):
        words = []
        for form in self.chance.choices(FORMS, k=count):
            name = self.chance.choice(NAMES)
            text = form.format(secret=self.secret(), name=name, NAME=name.upper(), letter=name[0])
            words += [word.replace("\0", " ") for word in text.replace("\\ ", "\0").split(" ")]
        return words

    def found_in(self, *folders):
        """With the files that hold them, unpacked."""
        texts = {}
        for path in (path for folder in folders for path in Path(folder).rglob("*") if path.is_file()):
            texts[path] = path.read_bytes()
            if path.suffix == ".html":
                texts[path] += json.dumps(page_data(path)).encode()
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    texts[path] += b"".join(map(archive.read, archive.namelist()))
        assert texts
        return [(secret, path) for secret in self.made for path, text in texts.items() if secret.encode() in text]


def pass_around(folder, exports=("dawnbench-run", "fairchem", "mllog", "dawnbench-entry")):
    """Writes all that the analyzer makes of the runs into `shown`."""
    Path("shown").mkdir()
    run("analyzer", "report", folder, "--output", "shown/report.html")
    for command in ("runs", "shares", "history", "collectives"):
        for form in ("table", "json"):
            done = run("analyzer", command, folder, "--format", form, status=None)
            Path(f"shown/{command}.{form}").write_text(done.stdout + done.stderr)
    for form in exports:
        run("analyzer", "export", folder, "--to", form, "--output", f"shown/{form}", status=None)
    run("analyzer", "trace", folder, "--output", "shown/trace.json", status=None)
    return "shown"


@pytest.mark.parametrize(("seed", "ending"), list(enumerate(ENDINGS)))
def test_a_recorded_scripts_arguments_and_exceptions_leak_nothing(seed, ending):
    secrets = Secrets(seed)
    Path("job.py").write_text(SCRIPT)
    Path("message.txt").write_text(" ".join(secrets.arguments(5)))
    variables = {"ENDING": ending, "NCCL_TOKEN": secrets.secret(), "HF_TOKEN": secrets.secret()}
    python(*recorder(), "job.py", *secrets.arguments(), status=ENDINGS[ending], variables=variables)
    assert analyze("runs", "out")[0]["samples"] > 0
    assert secrets.found_in("out", pass_around("out")) == []


def as_an_earlier_release_wrote(arguments, error="", **options):
    class Recorded(Constructed):
        def events(self, rank):
            events = super().events(rank)
            events[-1]["error"] = error
            return events

    config = {"script.name": "job.py", "script.arguments": " ".join(arguments)}
    return Recorded(1, config=config, status="failed" if error else "complete", **options)


def test_what_is_made_of_older_archives_leaks_nothing():
    secrets = Secrets(10)
    for number in range(20):
        error = f"the script raised ValueError: {' '.join(secrets.arguments(3))}" if number % 2 else ""
        as_an_earlier_release_wrote(secrets.arguments(), error).write(Path("old", str(number)))
    assert len(secrets.found_in("old")) == len(secrets.made)
    assert secrets.found_in(pass_around("old")) == []
    assert Path("shown/fairchem").exists()


def test_hidden_arguments_still_tell_cases_apart_and_match_older_archives():
    Path("job.py").write_text(SCRIPT)
    Path("message.txt").touch()
    words = ["--lr", "3e-4", "--optimizer=adamw", "--data", "/data/first", "--hub-token"]
    python(*recorder(), "job.py", *words, "changes-daily", variables={"ENDING": "pass"})
    kept = Archive("out/metrics_none-1.zip").manifest["config"]["script.arguments"]
    assert kept.startswith("--lr 3e-4 --optimizer=adamw --data #")
    as_an_earlier_release_wrote([*words, "..."]).write(Path("same"))
    as_an_earlier_release_wrote([word.replace("first", "second") for word in [*words, "..."]]).write(Path("other"))
    same, other = (analyze("runs", folder)[0]["config"]["script.arguments"] for folder in ("same", "other"))
    assert same == kept != other


def test_configs_leak_nothing_through_a_sweeps_records():
    secrets = Secrets(20)
    values = [f"https://user:{secrets.secret()}@host.example/data", f"s3://bucket/x?key={secrets.secret()}"]
    cases = [{"set": {key: value}} for key in ("data.path", "initial_weights") for value in values]
    cases += [{"set": {key: secrets.secret()}} for key in ("backend", "train.batch_size", "optimizer.name")]
    for number, case in enumerate(cases):
        case["name"] = f"case {number}"
    Path("suite.yaml").write_text(json.dumps({"config": "resnet.yaml", "workers": [1], "cases": cases}))
    run("lockstep-sweep", "--suite", "suite.yaml", "--output", "out", *flags({}), status=1)
    assert len(analyze("runs", "out")) == len(cases)
    assert secrets.found_in("out", pass_around("out")) == []


def test_other_tools_configs_and_environments_leak_nothing():
    secrets = Secrets(30)
    write("theirs/test.json", Log().json().replace("HUB_TOKEN=hunter2", f"NCCL_PLUGIN_KEY={secrets.secret()}"))
    Constructed(1).write(Path("ours"))
    run("analyzer", "export", "ours", "--to", "dawnbench-run", "--output", "theirs/run")
    (config,) = Path("theirs").rglob("config*.json")
    added = {name: secrets.secret() for name in NAMES} | {"logger": {"keys": [secrets.secret()]}}
    config.write_text(json.dumps(json.loads(config.read_text()) | added))
    assert len(analyze("runs", "theirs")) == 2
    assert secrets.found_in(pass_around("theirs")) == []
