"""What an audit has found, as text: each rule's worst case first."""

from fedsys.studies.results import Group, Run
from fedsys.studies.tables import aligned
from fedsys.system.terminal import printable

RULE = "aggregator.name"
REFERENCE = "reference"
NO_ATTACK = "no attack"
HEAD = ["Attack", "Accuracy %", "Points lost", "Attackers let in %", "Honest shut out %"]


def findings(groups: list[Group]) -> str:
    (reference,) = (group for group in groups if RULE not in group.choices)
    by_rule: dict[str, list[Group]] = {}
    for group in groups:
        if group is not reference:
            by_rule.setdefault(group.choices[RULE], []).append(group)
    return "\n".join(_section(printable(rule), met, reference) for rule, met in by_rule.items())


def _section(rule: str, groups: list[Group], reference: Group) -> str:
    clean = [group for group in groups if group.choices["variant"] == NO_ATTACK]
    backdoors = [group for group in groups if group.final("attack_success")]
    attacks = sorted((g for g in groups if g not in clean + backdoors), key=_harmlessness)
    lines = []
    if attacks:
        worst = attacks[0]
        lines.append(
            f"The worst case for {rule} is {_attack(worst)}: {_accuracy(worst, '%')}, against "
            f"{_accuracy(reference, '%')} for a clean run with the plain mean and no compression.\n"
        )
    if unscored := [_attack(g) for g in attacks if len(g.finished) < g.planned and not g.diverged]:
        lines.append(f"It may be worse, as runs of {', '.join(unscored)} have not finished.\n")
    rows = [HEAD, *(_row(group, reference) for group in [*attacks, *clean, reference])]
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    lines.append(aligned([list(row) for row in zip(*filled, strict=True)]) + "\n")
    if backdoors:
        rows = [[_attack(g), _accuracy(g), _percent(g, "attack_success")] for g in backdoors]
        lines.append(aligned([[f"Backdoor, on {rule}", "Accuracy %", "Success %"], *rows]) + "\n")
    return "\n".join(lines)


def _harmlessness(group: Group) -> float:
    score = group.final("accuracy")
    return -1 if group.diverged else score.mean if score else 2


def _row(group: Group, reference: Group) -> list[str]:
    score = group.final("accuracy")
    clean = reference.final("accuracy")
    scored = score and clean and group is not reference and not group.diverged
    lost = f"{100 * (clean.mean - score.mean):.1f}" if score and clean and scored else ""
    shares = ("" if share is None else f"{100 * share:.1f}" for share in selection(group.finished))
    return [_attack(group), _accuracy(group), lost, *shares]


def selection(runs: list[Run]) -> tuple[float | None, float | None]:
    """Of the attackers' updates, the share that a rule let in; of honest ones, that it shut out."""
    rounds = [row for run in runs for row in run.rounds if "selected" in row]
    hostile = sum(row.get("attackers", 0) for row in rounds)
    let_in = sum(row.get("selected_attackers", 0) for row in rounds)
    honest = sum(row["sampled"] for row in rounds if "sampled" in row) - hostile
    kept = sum(len(row["selected"]) for row in rounds) - let_in
    return let_in / hostile if hostile else None, 1 - kept / honest if honest > 0 else None


def _attack(group: Group) -> str:
    return printable(group.choices["variant"])


def _accuracy(group: Group, unit: str = "") -> str:
    return "diverged" if group.diverged else _percent(group, "accuracy", unit)


def _percent(group: Group, metric: str, unit: str = "") -> str:
    found = group.final(metric)
    return found.text(100, ".1f") + unit if found else "no result"
