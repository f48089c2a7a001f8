"""The definition of all that passes between a probed process and detcheck, `requests` aside.

`codec` derives the bytes from these types. core/events and probes/live/protocol.h say what the fields mean.
"""

from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Annotated, NamedTuple, Optional, Union

VERSION = 64059713  # A checksum of the definitions.

Phase = IntEnum("Phase", "INIT INPUT FORWARD BACKWARD REDUCE UPDATE", start=0)
Origin = IntEnum("Origin", "COMPUTED CONSTANT DATA DRAW ALLOCATION RECEIVED", start=0)
Part = IntEnum("Part", "LOSS RESULT GRADIENT PARAMETER STATE", start=0)
Found = IntEnum("Found", "AT_BOUNDARY BY_VARIABLE SAVED LOGGED", start=0)
Sharing = IntEnum("Sharing", "OWN IF_UPDATED_ALIKE IF_BEGUN_ALIKE BY_RANK_ON_PURPOSE", start=0)
OtherType = IntEnum(
    "OtherType", "NONE INTEGER FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E5M2 FLOAT8_E5M2FNUZ", start=0
)
Evidence = IntEnum("Evidence", "OBSERVED PROVOKED", start=0)
DType = IntEnum("DType", "FLOAT32 FLOAT64 FLOAT16 BFLOAT16 INT32 INT64 BOOL", start=0)
OtherSide = IntEnum("OtherSide", "SAME DIFFERS DIFFERS_ON_REFERENCE_KERNELS UNTRIED", start=0)
Update = IntEnum("Update", "MADE SKIPPED NOT_DUE", start=0)
Level = IntEnum("Level", "NONE GRADIENTS OPS", start=0)
Kernels = IntEnum("Kernels", "NATIVE REFERENCE DETERMINISTIC", start=0)
ReplayMode = IntEnum("ReplayMode", "SAME OTHER_SIDE FLOAT64", start=0)
Role = IntEnum("Role", "RECORDED CANDIDATE PERTURBED", start=0)
Meeting = IntEnum(
    "Meeting", "WEIGHT DATA VALUE LOSS FIRST_GRADIENT GRADIENT RAW_GRADIENT GIVEN_GRADIENT UPDATE", start=0
)
Explanation = IntEnum("Explanation", "FACTOR OFFSET SHIFT TRANSPOSITION POSITIONS", start=0)
Occasion = IntEnum("Occasion", "STEP LOGGED ABANDONED END", start=0)
Spoilage = IntEnum("Spoilage", "INITIAL FORWARD UPDATE BETWEEN_STEPS", start=0)
Redo = IntEnum("Redo", "AS_RUN LAYERS EARLIER_BATCH TRACED TRACED_WITH_REPLAYS TRACED_UPDATE", start=0)

Unsigned = Annotated[int, "unsigned"]


class Pin(NamedTuple):
    kind: str = ""
    subject: str = ""
    advice: str = ""


class Site(NamedTuple):
    node: str
    op: str
    kernel: str
    phase: Phase
    origin: Origin
    source: str
    unit: str
    identity: str
    module: str
    stack: Sequence[str]
    pin: Pin
    note: str
    common_op: str
    common_kernel: str
    is_generated: bool


class Digest(NamedTuple):
    fingerprint: Unsigned
    nans: int
    infs: int


class TensorUse(NamedTuple):
    storage: Unsigned
    dtype: Optional[DType]
    other_type: OtherType
    shape: Sequence[int]
    offset: int
    strides: Sequence[int]
    whole: bool
    digest: Digest


# Each op has several, so adapters keep them as bytes; see `uses`.
Use = Annotated[bytes, TensorUse]


class Range(NamedTuple):
    largest: float
    is_sampled: bool = False
    nonzero: int = 0
    lost: int = 0
    size: float = 0
    lost_size: float = 0


class Op(NamedTuple):
    site: int
    arguments: Unsigned
    generator: Unsigned
    has_infinite_argument: bool
    has_nan_argument: bool
    recomputes: bool
    assigns: bool
    replays: int
    varies_elsewhere: bool
    other_side: OtherSide
    range: Optional[Range]
    reads: Sequence[Use]
    writes: Sequence[Use]


class ScopeBegin(NamedTuple):
    site: int


class ScopeEnd(NamedTuple):
    call: Op
    is_opaque: bool


class Probe(NamedTuple):
    name: str
    tensor: Use
    part: Part
    phase: Phase
    value: float = 0
    replica: Optional[int] = None
    found: Found = Found.AT_BOUNDARY
    is_compared: bool = True
    is_frozen: bool = False
    sharing: Sharing = Sharing.OWN
    made_as: Unsigned = 0


class AbandonedLoss(NamedTuple):
    tensor: Use


class StepEnd(NamedTuple):
    update: Update
    generator: Unsigned
    seconds: float


class Release(NamedTuple):
    storage: Unsigned


class SharedVariable(NamedTuple):
    storage: Unsigned
    name: str


class Handover(NamedTuple): ...


class Invalid(NamedTuple):
    site: int
    cause: str


class Unseen(NamedTuple):
    what: str


Event = Union[
    Op,
    ScopeBegin,
    ScopeEnd,
    Probe,
    AbandonedLoss,
    StepEnd,
    Release,
    SharedVariable,
    Handover,
    Invalid,
    Unseen,
]


class Side(NamedTuple):
    threads: Optional[int]
    kernels: Optional[Kernels]
    device: str = ""
    in_float64: bool = False


class Noise(NamedTuple):
    key: str
    epsilon: float
    quantum: float


class Forcing(NamedTuple):
    role: Role
    folder: str
    most_bytes: int
    names: dict[str, str]
    released: Collection[str]
    noises: Sequence[Noise]
    noise_inside: float


class RunSettings(NamedTuple):
    side: Side
    probes: Level
    steps: Optional[int]
    ops_from_step: int
    pins: frozenset[Pin]
    replay: bool
    provoke: bool
    inspect: bool
    other_side: Optional[Side]
    entropy: Optional[Unsigned]
    probes_all_state: bool
    offers_eager_forms: bool
    list_launches: bool
    forcing: Optional[Forcing]
    watches: bool


class Start(NamedTuple):
    version: int
    settings: RunSettings
    working_folder: str


class Hello(NamedTuple):
    version: int
    rank: int
    ranks: int
    name: str
    joins: bool
    job: str


class Launched(NamedTuple):
    site: int
    name: str
    sizes: Sequence[int]
    stream: int
    step: int


class Refusal(NamedTuple):
    reason: str


class Line(NamedTuple):
    name: str
    source: str
    what: str


class OutsideInput(NamedTuple):
    lines: Sequence[Line]
    value: Unsigned = 0
    pin: Pin = Pin()
    reordering: Pin = Pin()
    is_racy: bool = False


class GeneratorState(NamedTuple):
    step: int
    pin: Pin


class Fit(NamedTuple):
    kind: Explanation
    residual: float
    amount: float
    places: Sequence[int] = ()


class Deviation(NamedTuple):
    meeting: Meeting
    name: str
    keys: Sequence[str]
    step: int
    elements: int
    error: float
    size: float = 0
    epsilon: float = 0
    quantum: float = 0
    is_narrower: bool = False
    narrow_terms: int = 0
    factor: float = 1
    sources: Sequence[str] = ()
    rank: int = 0
    site: Optional[Site] = None
    ops: Sequence[Site] = ()
    reference_source: str = ""
    reference_name: str = ""
    shape: Sequence[int] = ()
    worst: Sequence[int] = ()
    fits: Sequence[Fit] = ()


class Forced(NamedTuple):
    deviations: Sequence[Deviation] = ()
    values: int = 0
    paired_values: int = 0
    paired_weights: float = 0
    is_end_paired: bool = False
    unpaired_weights: Sequence[str] = ()
    unused_names: Sequence[str] = ()
    unpaired_data: Sequence[str] = ()


class Outcome(NamedTuple):
    device: str = "cpu"
    kernels: str = "native"
    isa: str = ""
    threads: int = 0
    environment: dict[str, str] = {}
    failure: str = ""
    unseeded: Collection[Pin] = ()
    files_read: Collection[str] = ()
    files_written: Collection[str] = ()
    has_asynchronous_threads: bool = False
    unfinished: str = ""
    perhaps_unseeded: Collection[Pin] = ()
    inputs: Collection[OutsideInput] = ()
    generator_states: Collection[GeneratorState] = ()
    saved_as: dict[str, str] = {}
    uncovered: Optional[Collection[str]] = None
    forced: Optional[Forced] = None


class Values(NamedTuple):
    dtype: DType
    shape: Sequence[int]
    content: bytes


class Differing(NamedTuple):
    evidence: Evidence
    distinct: int
    first: Optional[Values]
    second: Optional[Values]


class Observed(NamedTuple):
    thread_stream: int
    thread: int
    step: int
    is_paused: bool
    differing: Optional[Differing]
    what: Event


class Stepless(NamedTuple): ...


class Stopped(NamedTuple): ...


class Finished(NamedTuple): ...


class Gap(NamedTuple):
    is_gradient: bool
    size: float
    error: float
    eager_error: float
    noise: float


class Spoiled(NamedTuple):
    name: str
    part: Part
    has_nan: bool
    how: Spoilage
    first_step: int
    last_step: int
    source: str = ""


class Vitals(NamedTuple):
    step: int
    optimizer: int
    occasion: Occasion
    update: Update
    is_paused: bool
    has_bad_weights: bool
    rows: int
    rate: float
    scale: float
    loss: Optional[float]
    norms: Sequence[float]
    names: Sequence[str]
    spoiled: Sequence[Spoiled]
    source: str


class Measure(NamedTuple):
    name: str
    source: str
    phase: Phase
    before: float
    again: float


class Activation(NamedTuple):
    module: str
    source: str
    phase: Phase
    is_outermost: bool
    backward_pass: int
    size: float
    rows: int
    row: int
    share: float
    bad_rows: int


class Redone(NamedTuple):
    obstacle: str = ""
    doubt: str = ""
    is_shared: bool = False
    passes: int = 0
    loss: Optional[float] = None
    norm: float = 0
    measures: Sequence[Measure] = ()
    activations: Sequence[Activation] = ()
    grown: Optional[Measure] = None


class Reply(NamedTuple):
    tensors: Sequence[Optional[Values]] = ()
    file: str = ""
    error: str = ""
    sites: Sequence[Site] = ()
    gaps: Optional[Sequence[Gap]] = None
    redone: Optional[Redone] = None
    sorts: Sequence[bytes] = ()
    element: Optional[float] = None


Message = Union[Hello, Site, Observed, Outcome, Stepless, Stopped, Finished, Reply, Launched, Refusal, Vitals]
