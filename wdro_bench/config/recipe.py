"""The paper's recipe, by which the others are measured."""

PAPER_RECIPE, PAPER_BATCH, PAPER_CROP = "paper", 64, 4


def recipe_steps(steps: int, batch_size: int, image_share: float | None) -> int:
    """`steps`, or as many as see that share of the images in `steps` of the paper's batches."""
    return max(1, round(image_share * steps * PAPER_BATCH / batch_size)) if image_share else steps


def automatic_decay(steps: int) -> float:
    """The paper's 0.999, lowered to suit a short run."""
    return 1 - 1 / min(1000, max(1, steps / 20))
