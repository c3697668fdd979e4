"""What ran and how it ended, in the words with which a report opens."""

from collections.abc import Iterator, Sequence

from fedsys.data.names import abridge
from fedsys.evaluation.metrics import describe_guarantee
from fedsys.studies.columns import list_headlines
from fedsys.studies.results import PERSONAL, Group, choose_headline, count_hostile, rank_groups
from fedsys.system.terminal import printable

AXES = {
    "Task": "task.name",
    "Data": "data.name",
    "Model": "model.name",
    "Clients": "partition.clients",
    "Partition": "partition.kind",
    "Rounds": "rounds",
    "Algorithm": "algorithm.name",
    "Personal weights": "personal.weights",
    "Epochs of fine-tuning": "personal.finetune",
    "Strategy": "strategy.name",
    "Downlink": "downlink.name",
    "Timing": "timing.name",
    "Attack": "attack.name",
    "Share of attackers": "attack.fraction",
    "Aggregator": "aggregator.name",
    "Privacy for each": "privacy.level",
}


def list_choices(groups: Sequence[Group]) -> dict[str, str]:
    """The values on each axis, unless it is off in every run."""
    choices = {}
    for title, key in AXES.items():
        found = (run.setting.get(key) for group in groups for run in group.runs)
        values = list(dict.fromkeys(printable(str(value)) for value in found if value is not None))
        if set(values) - {"none", "0", "synchronous"}:
            choices[title] = abridge(values, 8)
    return choices


def describe_ending(groups: Sequence[Group]) -> Iterator[str]:
    """Sentences on the groups of one task."""
    runs = [run for group in groups for run in group.runs]
    planned, finished = sum(g.planned for g in groups), sum(len(g.finished) for g in groups)
    if planned > 1:
        diverged = sum(run.diverged for run in runs)
        yield f"{finished} of {planned} runs have finished" + (
            f", and {diverged} diverged." if diverged else "."
        )
    ranks = rank_groups(groups)
    best = [group for group, rank in ranks.items() if rank == 1]
    if len(groups) == 1 and finished:
        yield f"It ended with {_describe_scores(groups[0], groups)}."
    elif len(best) == 1:
        unranked = any(g.finished and g not in ranks for g in groups)
        among = "Of the settings that have a rank, the best" if unranked else "The best setting"
        yield f"{among} is {best[0].title}, with {_describe_scores(best[0], groups)}."
    elif best:
        yield "The table marks the best of the settings that share their data and their attack."
    yield from note_unranked(groups)
    private = [group for group in groups if group.finished and "epsilon" in group.finals[0]]
    if len(private) <= 3:  # the tables have the others' ε
        for group in private:
            yield f"{group.title}: " * (len(groups) > 1) + _describe_privacy(group)
    attacked = [group for group in groups if _count_attacks(group)]
    if len(attacked) <= 3:  # the table has the others' shares
        for group in attacked:
            yield f"{group.title}: " * (len(groups) > 1) + _describe_defence(group)


def note_unranked(groups: Sequence[Group]) -> Iterator[str]:
    headline = choose_headline(groups)
    lacking = [g.title for g in groups if g.finished and headline not in g.finals[0]]
    if lacking and headline.startswith(PERSONAL):
        yield (
            f"Settings are ranked by {printable(headline)}. These lack it, and need "
            f"personal.score=true to be compared: {abridge(lacking)}."
        )


def _describe_scores(group: Group, groups: Sequence[Group]) -> str:
    said = []
    for metric, column in list_headlines(groups).items():
        if score := group.final(metric):
            said.append(f"{column.noun} {column.format(score)}{column.unit}")
        elif not said:
            said.append(f"{column.noun} undefined")
    return ", ".join(said)


def _describe_privacy(group: Group) -> str:
    setting, spent = group.runs[0].setting, max(final["epsilon"] for final in group.finals)
    return describe_guarantee(str(setting["privacy.level"]), spent, float(setting["privacy.delta"]))


def _count_attacks(group: Group) -> int:
    return sum(row.get("attackers", 0) for run in group.runs for row in run.rounds)


def _describe_defence(group: Group) -> str:
    setting = group.runs[0].setting
    rule, attack = (printable(str(setting.get(f"{key}.name"))) for key in ("aggregator", "attack"))
    hostile, let_in = count_hostile(group.runs)
    if hostile:
        return f"Under {attack}, {rule} let in {let_in:,} of {hostile:,} hostile updates."
    count = _count_attacks(group)
    return (
        f"Under {attack}, {count:,} updates were hostile. The rule, {rule}, combines all updates "
        "and does not choose among them."
    )
