"""What compressing has gained and cost."""

from dataclasses import dataclass, field
from datetime import timedelta

EXAMINATION = 50_000  # frames
JOINED = {
    "unchanged": "the run's own",
    "averaged": "the mean of the folds' weights (a model soup)",
    "one fold": "the most typical fold's, as the folds' weights lie too far apart to be averaged",
    "all folds": "still the ensemble of all folds, as no single network decides like it",
}


@dataclass
class Figures:
    """Each field has the name of its key in `compress --json`."""

    frames: int
    frames_per_second_before: float
    frames_per_second: float
    arithmetic: str  # the precision on this device
    precisions: list[str]  # those below fp32 that the model may run in
    joined: str  # a key of JOINED
    passed_on: float | None  # the cascade's escalation rate
    changed: int
    changed_to_label: int
    flagged: int | None = None  # these four need a threshold
    lost: int | None = None
    lost_lesions: int | None = None
    threshold: float | None = None
    warnings: list[str] = field(default_factory=list)

    def describe(self, original_threshold: float | None) -> str:
        before, after = self.frames_per_second_before, self.frames_per_second
        whole = timedelta(seconds=round(EXAMINATION / after))
        lines = [f"The network is {JOINED[self.joined]}."]
        if self.passed_on is not None:
            lines.append(f"A cascade settles clear frames at half size. Its escalation rate is {self.passed_on:.0%}.")
            if self.flagged:
                lines.append("It escalates every flagged frame, so an examination that is mostly normal goes faster.")
        lines += [
            f"On {self.frames:,} frames that the model has learned from:",
            f"  speed: {before:,.0f} frames per second before, {after:,.0f} now ({after / before:.1f} times, in "
            f"{self.arithmetic}): {whole} for {EXAMINATION:,} frames, without decoding",
            f"  decisions changed: {self.changed:,} ({self.changed / self.frames:.1%}), "
            f"of which {self.changed_to_label:,} now agree with their label",
        ]
        if self.threshold is not None:
            lost = f"{self.lost:,} of {self.flagged:,}, of which {self.lost_lesions:,} are not labelled normal"
            moved = "stays" if self.threshold == original_threshold else f"is lowered from {original_threshold:.4g} to"
            lines += [f"  flagged frames lost: {lost}", f"The threshold {moved} {self.threshold:.4g}."]
        else:
            lines.append("Like the original, it has no threshold. To give it one, calibrate and then compress.")
        lines.append(
            "These figures show agreement with the original, never accuracy, and new patients' frames are harder. "
            "For accuracy, run predict --labeled on frames that no fold has seen."
        )
        return "\n".join(lines)
