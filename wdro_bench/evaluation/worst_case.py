"""The worst shift of the test set that can be found within a Wasserstein radius (p = q = 2).

Any shift that is found is a lower bound on the worst-case loss. It is not a certificate.
"""

import torch

from wdro_bench.config.registry import built_in
from wdro_bench.data.dataset import Images, Labels
from wdro_bench.evaluation.evaluator import Evaluator, Scores
from wdro_bench.objective.ascent import Losses, cross_entropies, log_odds
from wdro_bench.objective.norms import gradient_moment, steepest

ASCENT_STEPS = 10


@built_in("shift", revision=2, limit=1000)
def worst_case(evaluator: Evaluator, images: Images, labels: Labels, level: float) -> Scores:
    """The Wasserstein radius, with inputs from -1 to 1.

    Gives the highest losses and the lowest accuracy found, and the loss that eq. (7) predicts.
    """
    radius = level  # one budget for all: the root mean square of their distances
    shifts = torch.zeros(images.shape, device=evaluator.device).permute(0, 3, 1, 2)
    gradients = torch.empty_like(shifts)

    def visit(of: Losses = cross_entropies) -> Scores:
        return evaluator.scores(
            images, labels, gradients=True, shifts=shifts, keep_gradients=gradients, gradient_of=of
        )

    visited = [visit()]
    predicted = float(visited[0].losses.mean()) + radius * float(gradient_moment(gradients, 2, 2))
    for step in range(ASCENT_STEPS):
        if not (moment := float(gradient_moment(gradients, 2, 2))):
            break
        # The first step is eq. (7)'s own shift; later, shorter ones follow the moved gradients.
        shifts.add_(gradients, alpha=radius / moment / (1 + step) ** 0.5)
        shifts.mul_(min(1, radius / float(gradient_moment(shifts, 2, 2))))
        visited.append(visit())
    # That ascent never moves an image whose loss has saturated. This shift moves each alike.
    shifts.zero_()
    visit(log_odds)
    visited.append(evaluator.scores(images, labels, shifts=radius * steepest(gradients, 2)))
    worst = max(visited, key=lambda scores: float(scores.losses.mean()))
    lowest = min(visited, key=lambda scores: scores.accuracy)
    return worst._replace(correct=lowest.correct, predicted_loss=predicted)
