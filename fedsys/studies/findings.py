"""What an audit has found, as text: each rule's worst case first."""

from collections.abc import Iterator

from fedsys.studies.results import Group, Run
from fedsys.system.terminal import format_table, printable

RULE = "aggregator.name"
REFERENCE = "reference"
NO_ATTACK = "no attack"
HEAD = ["Attack", "Accuracy %", "Points lost", "Attackers let in %", "Honest shut out %"]


def describe_findings(groups: list[Group]) -> str:
    (reference,) = (group for group in groups if RULE not in group.choices)
    by_rule: dict[str, list[Group]] = {}
    for group in groups:
        if group is not reference:
            by_rule.setdefault(printable(group.choices[RULE]), []).append(group)
    return "\n".join(
        f"{paragraph}\n"
        for rule, met in by_rule.items()
        for paragraph in _describe_rule(rule, met, reference)
    )


def _describe_rule(rule: str, groups: list[Group], reference: Group) -> Iterator[str]:
    clean = [group for group in groups if group.choices["variant"] == NO_ATTACK]
    backdoors = [group for group in groups if group.final("attack_success")]
    attacks = sorted((g for g in groups if g not in clean + backdoors), key=_rate_harmlessness)
    if attacks:
        worst, best = (_format_score(group, unit="%") for group in (attacks[0], reference))
        yield (
            f"The worst case for {rule} is {_name(attacks[0])}: {worst}, against {best} for a "
            "clean run with the plain mean and no compression."
        )
    if unscored := [_name(g) for g in attacks if len(g.finished) < g.planned and not g.diverged]:
        yield f"It may be worse, as runs of {', '.join(unscored)} have not finished."
    rows = [HEAD, *(_make_row(group, reference) for group in [*attacks, *clean, reference])]
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    yield format_table(zip(*filled, strict=True), "right")
    if backdoors:
        rows = [[_name(g), _format_score(g), _format_score(g, "attack_success")] for g in backdoors]
        yield format_table([[f"Backdoor, on {rule}", "Accuracy %", "Success %"], *rows], "right")


def _rate_harmlessness(group: Group) -> float:
    score = group.final("accuracy")
    return -1 if group.diverged else score.mean if score else 2


def _make_row(group: Group, reference: Group) -> list[str]:
    score = group.final("accuracy")
    clean = reference.final("accuracy")
    comparable = group is not reference and not group.diverged
    lost = clean.mean - score.mean if score and clean and comparable else None
    shares = lost, *measure_selection(group.finished)
    cells = ("" if share is None else f"{100 * share:.1f}" for share in shares)
    return [_name(group), _format_score(group), *cells]


def measure_selection(runs: list[Run]) -> tuple[float | None, float | None]:
    """Of the attackers' updates, the share that a rule let in; of honest ones, that it shut out."""
    rounds = [row for run in runs for row in run.rounds if "selected" in row]
    hostile = sum(row.get("attackers", 0) for row in rounds)
    let_in = sum(row.get("selected_attackers", 0) for row in rounds)
    honest = sum(row["sampled"] for row in rounds if "sampled" in row) - hostile
    kept = sum(len(row["selected"]) for row in rounds) - let_in
    return let_in / hostile if hostile else None, 1 - kept / honest if honest > 0 else None


def _name(group: Group) -> str:
    return printable(group.choices["variant"])


def _format_score(group: Group, metric: str = "accuracy", unit: str = "") -> str:
    if metric == "accuracy" and group.diverged:
        return "diverged"
    found = group.final(metric)
    return found.text(100, ".1f") + unit if found else "no result"
