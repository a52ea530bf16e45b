"""Loss scaling for fp16, by the rule of torch's GradScaler.

That class keeps a step's stage on the host, which a failed recording would leave half way. This has only two tensors.
"""

from collections.abc import Mapping
from typing import Any

import torch

_FIRST = 2.0**16
_CALM_STEPS = 2000  # without an overflow, after which the scale doubles


class LossScale:
    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), _FIRST, device=device)
        self.calm_steps = torch.zeros((), dtype=torch.int32, device=device)

    def hand_over(self, adam: Any, gradients: list[torch.Tensor], clip: float | None) -> None:
        """Has fused Adam unscale and clip in its own pass, or skip a step that overflowed. Then adapts the scale."""
        norm = torch.nn.utils.get_total_norm(gradients) / self.scale
        overflow = ~norm.isfinite()
        excess = torch.ones_like(norm) if clip is None else (norm / clip).clamp(min=1)
        adam.grad_scale, adam.found_inf = self.scale * excess, overflow.float()

        calm_steps = (self.calm_steps + 1).masked_fill(overflow, 0)
        grows = calm_steps == _CALM_STEPS
        self.scale.mul_(torch.ones_like(norm).masked_fill(grows, 2).masked_fill(overflow, 0.5))
        self.calm_steps.copy_(calm_steps.masked_fill(grows, 0))

    def state(self) -> dict[str, Any]:
        """Under GradScaler's keys, which stored checkpoints have."""
        return {"scale": self.scale.item(), "_growth_tracker": self.calm_steps.item()}

    def load(self, state: Mapping[str, Any]) -> None:
        self.scale.fill_(state["scale"])
        self.calm_steps.fill_(state["_growth_tracker"])
