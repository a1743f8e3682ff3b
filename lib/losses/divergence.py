"""The loss that ties a posterior to its prior."""

from torch import Tensor

from ..core.errors import MenuraError
from ..models.vits import Reconstruction


def kl_loss(result: Reconstruction, mask: Tensor) -> Tensor:
    """ln σp − ln σq − ½ + ½((z − μp) / σp)², summed over channels and averaged over frames.

    z is the posterior's sample after the flow; `mask` is [batch, 1, frames].
    """
    if mask.device.type == "cpu" and not mask.any():
        # Asking would stall a GPU. There the result is NaN, and the step is skipped.
        raise MenuraError("The mask of the KL loss is empty. Give it at least one frame.")
    prior_log_scale = result.prior_log_scale.float()
    deviation = (result.flowed.float() - result.prior_mean.float()) * (-prior_log_scale).exp()
    divergence = prior_log_scale - result.posterior_log_scale.float() + (deviation.square() - 1) / 2
    return (divergence * mask).sum() / mask.sum()
