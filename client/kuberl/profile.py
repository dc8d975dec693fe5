"""`kuberl run --profile`: where the time went."""

from kuberl_trainer.driving.bottleneck import RANK_PARTS, SAMPLER_PARTS, seconds_by_part
from kuberl_trainer.driving.bulletin import Bulletin

_BAR = 40


def describe_profile(bulletin: Bulletin) -> list[str]:
    if (limit := bulletin.bottleneck) is None:
        return ["There is no profile, since this attempt made no update."]
    spent, lines = seconds_by_part(bulletin.totals), []
    for title, parts in (("The learner's time", RANK_PARTS), ("The samplers' working time", SAMPLER_PARTS)):
        lines.append(title)
        for part in parts:
            share = spent[part] / (sum(spent[each] for each in parts) or 1)
            lines.append(f"  {part:<12}{spent[part]:>9.1f} s {share:>5.0%}  {'#' * round(share * _BAR)}".rstrip())
    return [*lines, f"The limit is {limit.part}. The setting to change is {limit.setting}.", limit.advice]
