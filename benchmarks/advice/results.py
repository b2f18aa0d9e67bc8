"""The outcomes, as lines to read and as JSON."""

from dataclasses import asdict


def case_line(outcome):
    case = outcome.case
    parts = [_diagnosis(outcome)]
    if outcome.untrue:
        kind = "FALSE FINDING" if case.is_healthy else "WRONG CAUSE"
        parts.append(f"{kind}: {', '.join(outcome.untrue)}")
    if outcome.harms:
        parts.append(f"HARM: {', '.join(outcome.harms)}")
    elif outcome.gains:
        parts.append(f"better: {', '.join(outcome.gains)}")
    elif outcome.second:
        parts.append("not better")
    if outcome.is_unsettled:
        parts.append("asking again changes more")
    times = (outcome.first_times_s, outcome.second_times_s)
    shown = " then ".join(f"{min(each):.1f} s" for each in times if each)
    return f"{case.name:32} {shown:22} {'; '.join(parts)}"


def _diagnosis(outcome):
    if outcome.broken:
        return f"BROKEN: {outcome.broken}"
    if outcome.case.is_healthy:
        return "healthy"
    return "named" if outcome.is_named else "missed"


def totals(outcomes):
    """For each measure, how many cases it holds for, and of how many."""
    healthy = [each for each in outcomes if each.case.is_healthy]
    faulty = [each for each in outcomes if not each.case.is_healthy]
    followed = [each for each in outcomes if each.second]
    measures = {
        "Cause named": [each.is_named for each in faulty],
        "Next run better": [each.gains for each in followed],
        "Asking again changes more": [each.is_unsettled for each in followed],
        "Harm done": [each.harms for each in followed],
        "Wrong cause": [each.untrue for each in faulty],
        "False finding on a healthy job": [each.untrue for each in healthy],
        "Broken case": [each.broken for each in outcomes],
    }
    return {name: (sum(map(bool, each)), len(each)) for name, each in measures.items()}


def as_json(outcomes):
    verdicts = ("is_named", "untrue", "gains", "harms", "time_ratio", "is_unsettled")
    cases = [asdict(each) | {name: getattr(each, name) for name in verdicts} for each in outcomes]
    return {"totals": totals(outcomes), "cases": cases}
