"""A review in Markdown, for a pull request or a model card. It shows no prompt, no reply and no training row."""

from stepscope.features.findings.finding import Comparison, Finding, Review
from stepscope.features.findings.readers import title_of, titled
from stepscope.features.findings.training_rows import TrainingRows
from stepscope.interface.markdown import code, table, text
from stepscope.suites.items import Suite


def as_markdown(review: Review, train: Suite | None = None) -> str:
    review = titled(TrainingRows(train).removed_from(review))
    blocks = ["## What training changed", *map(text, review.faithful)]
    if review.comparison:
        blocks += _comparison(review.comparison)
    blocks += [f"**{code(model)} could not be reviewed.**" for model in review.errors]
    if review.findings:
        blocks.append("\n".join(_finding(number, one) for number, one in enumerate(review.findings, 1)))
    else:
        blocks.append(text(review.headline))
    if review.training:
        blocks.append("\n".join(f"- {text(line)}" for line in review.training.sentences))
    if not review.errors:
        blocks.append(_which_to_keep(review))
    limits = "\n".join(f"- {text(line)}" for line in (review.searched, *review.limits, *review.notes) if line)
    blocks += [f"{text(review.scope)} The review was made with Stepscope.", limits]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _finding(number: int, finding: Finding) -> str:
    lead = f"{number}. "
    lines = [f"{lead}**{text(title_of(finding))}.** {text(finding.summary)}"]
    lines += [f"{' ' * len(lead)}- {text(remark)}" for remark in finding.remarks]
    return "\n".join(lines)


def _comparison(comparison: Comparison) -> list[str]:
    blocks = [f"**{text(comparison.verdict)}** {text(comparison.why)}"]
    for title, rows in comparison.tables.items():
        cells = [
            [text(f"{row.name} *" if row.is_clear else row.name), *map(text, row.values)] for row in rows
        ]
        blocks.append(table([title, *(text(one.name) for one in comparison.runs)], cells))
    return [*blocks, *map(text, comparison.footnotes)]


def _which_to_keep(review: Review) -> str:
    best = review.best
    if not best.model:
        return text(best.why)
    sentences = f"**Keep {code(best.model)}.** {text(best.why)}"
    if best.tied:
        sentences += f" Tied with it: {', '.join(map(code, best.tied))}."
    return sentences
