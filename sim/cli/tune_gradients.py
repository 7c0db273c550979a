"""`omnipipe tune` on gradients."""

from sim.base.types import Row
from sim.cli.answers import print_answers
from sim.cli.output import print_table, say
from sim.scenario.study import Study
from sim.studies.tune_gradients import tune_gradients

_TITLES = {"hccl": "HCCL's default", "ddp": "DDP's buckets", "scenario": "this scenario's"}


def show(study: Study, jobs: int | None, as_json: bool) -> None:
    print_answers(study, tune_gradients(study, jobs), _show_point, as_json)


def _show_point(answer: Row) -> None:
    print_table(
        ["split", "buckets", "step (us)", "exposed comm (us)", "tuned gains"],
        [
            [
                _TITLES.get(split["split"], split["split"]),
                len(split["ends"]),
                split["time_us"],
                split["exposed_comm_us"],
                None if split["split"] == "tuned" or split["gain"] is None else f"{split['gain']:.2%}",
            ]
            for split in answer["splits"]
        ],
    )
    say()
    quality = "The optimal split" if answer["optimal"] else "The best split found"
    say(f"{quality} into at most {answer['max_segments']} segments:")
    say(answer["paste"])
