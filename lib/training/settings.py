"""What a user can choose when training."""

from dataclasses import dataclass

from ..core.settings import AUTO, MAX_SEED, setting
from ..features.pitch import TRACKERS
from ..losses.settings import BalancerSettings, LossSettings

NO_BASE = "none"


@dataclass(frozen=True)
class TrainSettings(BalancerSettings, LossSettings):
    """Wherever a setting is 'auto' or 0, the recipe chooses."""

    recipe: str = setting(
        AUTO,
        "'quick' trains a small voice from nothing in minutes, even without a GPU. 'rvc' fine-tunes a full "
        "RVC v2 voice and wants a GPU. 'auto' is rvc on a CUDA GPU and quick otherwise.",
        choices=(AUTO, "quick", "rvc"),
    )
    minutes: float = setting(
        0.0,
        "Stop after this many minutes of training, or at 'steps', whichever comes first. 0 is unset; with both "
        "unset the recipe chooses. Raise it later to continue the run.",
        limits=(0, 100_000),
        step=0.5,
    )
    steps: int = setting(0, "Stop after this many steps. 0 is unset.", limits=(0, 100_000_000))
    base: str = setting(
        AUTO,
        "For rvc: the pretrained generator (G file) to start from. 'auto' downloads RVC's own, and 'none' starts "
        "from nothing, which takes days at full size.",
    )
    encoder: str = setting(
        AUTO,
        "Content encoder: contentvec, wav2vec2, whisper, a Hugging Face id or a model in the encoders folder. "
        "'auto' is contentvec for rvc and wav2vec2 for quick.",
    )
    pitch: str = setting(AUTO, "Pitch tracker. 'auto' is rmvpe for rvc and fcpe for quick.", choices=(AUTO, *TRACKERS))
    preset: str = setting(
        AUTO,
        "Size of the networks. 'auto' is full on a CUDA GPU or with a base, and small otherwise.",
        choices=(AUTO, "small", "full"),
        advanced=True,
    )
    sample_rate: str = setting(
        AUTO,
        "The voice's sample rate in Hz. 'auto' is the base's, or the lowest that holds the recordings' bandwidth.",
        choices=(AUTO, "16000", "24000", "32000", "40000", "48000"),
        advanced=True,
    )
    batch_size: int = setting(
        0,
        "Examples in each step. Lower it if the GPU runs out of memory. 0 is automatic.",
        limits=(0, 512),
        advanced=True,
    )
    learning_rate: float = setting(
        0.0, "The peak learning rate. 0 is automatic.", limits=(0, 0.1), step=0.00001, advanced=True
    )
    precision: str = setting(
        AUTO,
        "Number format of the training step. 'auto' is bf16 where the hardware has it, and fp32 otherwise.",
        choices=(AUTO, "fp32", "bf16"),
        advanced=True,
    )
    seed: int = setting(0, "Chooses the first weights and the batches.", limits=(0, MAX_SEED), advanced=True)
    base_discriminator: str = setting(
        AUTO, "The base's D file. 'auto' is the G file's name with D in place of G.", advanced=True
    )
    save_every: int = setting(
        0, "Steps between checkpoints. 0 saves every five minutes.", limits=(0, 100_000_000), advanced=True
    )
    on_change: str = setting(
        "fine-tune",
        "What to do if a run of this name has another dataset or other settings. 'fine-tune' starts a new, numbered "
        "run from its weights, 'restart' starts one afresh, and 'stop' reports it. The old run stays whole.",
        choices=("fine-tune", "restart", "stop"),
        advanced=True,
    )
    note: str = setting("", "Stored in the voice: its licence, or the speaker's consent.", advanced=True)

    @property
    def uses_critics(self) -> bool:
        return self.adversarial > 0 or self.features > 0
