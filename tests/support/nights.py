"""A suite's folder of constructed launches, laid out as the sweep leaves it."""

import json
from pathlib import Path

from benchmarks.constructed import Constructed
from support.programs import run


def date_of(day):
    return f"2026-03-{day:02}"


class Nights:
    """All launches are a minute apart, whatever date they are filed under."""

    def __init__(self, folder="nightly", suite="nightly"):
        self.folder, self.suite = Path(folder), suite
        self.launches = 0

    def place(self, day, case, repeat=1):
        return self.folder / date_of(day) / case / (f"repeat-{repeat}" if repeat > 1 else "")

    def launch(self, day, case, repeat=1, **options):
        """One attempt. An earlier one in the same place keeps its archive, and loses its record."""
        self.launches += 1
        usual = {"workers": 1, "steps": 6, "noise": 0.002, "seed": self.launches, "unix_s": 1.8e9 + 60 * self.launches}
        made = Constructed(**usual | options | {"config": {"seed": repeat} | options.get("config", {})})
        place = self.place(day, case, repeat)
        earlier = len([*place.glob("metrics_*"), *place.glob("[0-9]*/metrics_*")])
        archive = made.write(place / str(earlier + 1) if earlier else place)
        made.write_record(place, self.suite, date_of(day), case, None if made.status == "complete" else "it broke")
        return archive

    def edit_record(self, day, case, repeat, **fields):
        (path,) = self.place(day, case, repeat).glob("case_*.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))

    def interrupt(self, day, case, repeat=1, **options):
        """The sweep was killed too, so its record does not name the launch."""
        self.launch(day, case, repeat, status="incomplete", **options)
        self.edit_record(day, case, repeat, run_id=None, stage="listed", error="the sweep was cut off")

    def run(self, days, cases=("a",), repeats=2, **options):
        for day in days:
            for repeat in range(1, repeats + 1):
                for case in cases:
                    self.launch(day, case, repeat, **options)

    def gate(self, day, *more, status=None):
        """The exit status, and the JSON or the error."""
        words = ["compare", self.folder / date_of(day), "--baseline", self.folder, "--gate", 10, "--json", *more]
        done = run("analyzer", *words, status=status)
        return done.returncode, json.loads(done.stdout) if done.stdout else done.stderr


def left_out(result, word):
    """The dates of the runs that a comparison left out for a reason with that word."""
    return sorted({row["date"] for row in result["left_out"] if word in row["reason"]})
