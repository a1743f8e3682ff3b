"""What a user can choose when training."""

from dataclasses import dataclass

from ..audio.bandwidth import VOICE_RATES
from ..core.settings import AUTO, MAX_SEED, Settings, setting
from ..features.phones import ENGLISH
from ..features.pitch import TRACKERS
from ..losses.settings import UNSET, BalancerSettings, LossSettings
from ..models.diffusion import OBJECTIVES

NO_BASE = "none"
TASKS = ("convert", "infill", "unconditional")
VOICE_RECIPES = ("quick", "rvc", "vits-svc", "flow")


@dataclass(frozen=True)
class MelSettings(Settings):
    """For the recipes vocoder, flow and tts."""

    mel_bands: int = setting(
        0, "Bands of the mel spectrogram. 0 is 80 at 16 kHz, rising to 120 at 48 kHz.", limits=(0, 160), advanced=True
    )


@dataclass(frozen=True)
class VocoderSettings(Settings):
    block_type: str = setting(
        AUTO,
        "For a HiFi-GAN vocoder: residual blocks of type 1 are finer, and of type 2 faster. 'auto' is 1 at full size.",
        choices=(AUTO, "1", "2"),
        advanced=True,
    )
    mels_from: str = setting(
        "",
        "For a vocoder: a flow voice or speech model whose predicted mels it should learn to voice, in place of the "
        "recordings' own. Usually with that model's vocoder as the 'base'.",
        advanced=True,
    )


@dataclass(frozen=True)
class FlowSettings(Settings):
    task: str = setting(
        "all",
        "What a flow voice learns: to convert, to repair (infill), to sound like the speaker from noise "
        "(unconditional), or all three.",
        choices=("all", *TASKS),
    )
    objective: str = setting(
        AUTO,
        "What the network predicts. 'auto' is v for the task unconditional, and otherwise rectified-flow.",
        choices=(AUTO, *OBJECTIVES),
    )
    timesteps: str = setting(
        "sobol",
        "Noise levels to train at: evenly spread (sobol), or mostly the middle ones (logit-normal).",
        choices=("sobol", "logit-normal"),
    )
    condition_dropout: float = setting(
        0.1, "How often each of content, pitch and loudness is withheld. Guidance needs it.", limits=(0, 0.9), step=0.05
    )
    infill_span: int = setting(
        10, "Length of the holes for infill, in frames of 10 ms.", limits=(1, 100), advanced=True
    )
    inpainting: int = setting(
        0,
        "For convert: also show part of the target, hiding at most this many stretches of it. 0 shows none.",
        limits=(0, 16),
        advanced=True,
    )
    padding_mask: float = setting(
        0.0,
        "Share of the examples that are padded where their clip ends, instead of running on into the next.",
        limits=(0, 1),
        step=0.1,
        advanced=True,
    )


@dataclass(frozen=True)
class TrainSettings(BalancerSettings, LossSettings, MelSettings, VocoderSettings, FlowSettings):
    """Wherever a setting is 'auto' or 0, the recipe chooses."""

    recipe: str = setting(
        AUTO,
        "'quick' trains a small voice from nothing in minutes, even without a GPU. 'rvc' fine-tunes a full "
        "RVC v2 voice and wants a GPU. 'vits-svc' trains from nothing and can hold several speakers. 'flow' is a "
        "diffusion voice, which can also repair audio. 'auto' is vits-svc for several speakers, else rvc on a CUDA "
        "GPU and quick otherwise.",
        choices=(AUTO, *VOICE_RECIPES, "vocoder", "tts"),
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
        "What to fine-tune: a run, a voice, or for rvc a pretrained generator (G file). 'auto' downloads RVC's "
        "own for rvc and is otherwise 'none', which starts from nothing.",
    )
    encoder: str = setting(
        AUTO,
        "Content encoder: contentvec, wav2vec2, whisper, a Hugging Face id or a model in the encoders folder. "
        "vits-svc takes several, joined by +. 'auto' is contentvec for rvc, contentvec+whisper for a full "
        "vits-svc, and otherwise wav2vec2.",
    )
    pitch: str = setting(
        AUTO,
        "Pitch tracker. 'auto' is rmvpe for rvc and a full vits-svc, and otherwise fcpe.",
        choices=(AUTO, *TRACKERS),
    )
    preset: str = setting(
        AUTO,
        "Size of the networks. 'auto' is full on a CUDA GPU or with a base, and small otherwise.",
        choices=(AUTO, "small", "full"),
        advanced=True,
    )
    decoder: str = setting(
        AUTO,
        "For vits-svc and vocoder: what makes the waveform. 'source-filter' learns in minutes; 'nsf' is HiFi-GAN "
        "driven by the pitch, and 'hifigan' is without. 'auto' is source-filter at small size; at full size, nsf, "
        "or hifigan for a vocoder.",
        choices=(AUTO, "source-filter", "nsf", "hifigan"),
        advanced=True,
    )
    sample_rate: str = setting(
        AUTO,
        "The voice's sample rate in Hz. 'auto' is the base's, or the lowest that holds the recordings' bandwidth.",
        choices=(AUTO, *map(str, VOICE_RATES)),
        advanced=True,
    )
    batch_size: int = setting(
        0,
        "Examples in each batch. One that does not fit in the GPU's memory is taken in parts. 0 is automatic.",
        limits=(0, 512),
        advanced=True,
    )
    accumulation: int = setting(
        0,
        "Batches whose gradients add up to one step. 0 is one, or under torchrun one for each process.",
        limits=(0, 1024),
        advanced=True,
    )
    learning_rate: float = setting(
        0.0, "The peak learning rate. 0 is automatic.", limits=(0, 0.1), step=0.00001, advanced=True
    )
    clip_norm: float = setting(
        UNSET,
        "The largest norm that a network's gradient may have. 0 is no limit, and -1 is the recipe's choice.",
        limits=(UNSET, 100_000),
        step=1,
        advanced=True,
    )
    clip_values: bool = setting(
        False, "Also limit each value of the gradient: to 69 at first, rising to 500 by step 10,000.", advanced=True
    )
    ema: float = setting(
        UNSET,
        "The result is a moving average of the weights with this decay per step, such as 0.999. 0 is off, and -1 is "
        "the recipe's choice.",
        limits=(UNSET, 0.99999),
        step=0.00001,
        advanced=True,
    )
    precision: str = setting(
        AUTO,
        "Number format of the training step. 'auto' is bf16 where the hardware has it, fp16 on RTX 20 cards, and "
        "fp32 otherwise.",
        choices=(AUTO, "fp32", "bf16", "fp16"),
        advanced=True,
    )
    seed: int = setting(0, "Chooses the first weights and the batches.", limits=(0, MAX_SEED), advanced=True)
    base_discriminator: str = setting(
        AUTO, "The base's D file. 'auto' is the G file's name with D in place of G.", advanced=True
    )
    save_every: int = setting(
        0, "Steps between checkpoints. 0 saves every five minutes.", limits=(0, 100_000_000), advanced=True
    )
    keep: str = setting(
        AUTO,
        "Checkpoints to keep besides the newest two, the best and the final one. '500:3, 5000:2' keeps three that "
        "are 500 steps apart and two that are 5000 apart. 'auto' keeps one from each fifth of the run; 'none' none.",
        advanced=True,
    )
    patience: int = setting(
        0,
        "Stop early, and take the best step, when this many reviews in a row have not raised the score. There is a "
        "review after each tenth of the budget. 0 never stops early.",
        limits=(0, 9),
        advanced=True,
    )
    on_change: str = setting(
        "fine-tune",
        "What to do if a run of this name has another dataset or other settings. 'fine-tune' starts a new, numbered "
        "run from its weights, 'restart' starts one afresh, and 'stop' reports it. The old run stays whole.",
        choices=("fine-tune", "restart", "stop"),
        advanced=True,
    )
    note: str = setting("", "Stored in the voice: its licence, or the speaker's consent.", advanced=True)
    vocoder: str = setting(AUTO, "For flow and tts: a trained vocoder. 'auto' trains one first.", advanced=True)
    language: str = setting(ENGLISH, "For tts: the recordings' language. Only English, 'en', works.", advanced=True)
    latents: str = setting("", "For flow: train on these latents from menura.encode_latents.", advanced=True)

    @property
    def uses_critics(self) -> bool:
        return self.adversarial > 0 or self.features > 0
