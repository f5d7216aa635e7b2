from .clustering.clustering import cluster as cluster
from .clustering.result import Clustering as Clustering
from .conformance.check import Check as Check
from .conformance.collection import conformance_checks as conformance_checks
from .conformance.snapshots import check_snapshots as check_snapshots
from .contracts.components import (
    BeliefFuser as BeliefFuser,
    Component as Component,
    Gate as Gate,
    ImageFuser as ImageFuser,
    Matcher as Matcher,
    Normalizer as Normalizer,
    Preprocessor as Preprocessor,
    Quality as Quality,
    Registrar as Registrar,
    Selector as Selector,
    State as State,
    Templates as Templates,
)
from .contracts.errors import (
    Failure as Failure,
    GraphError as GraphError,
    InputError as InputError,
    MultibioError as MultibioError,
    NotEnrolled as NotEnrolled,
    PluginError as PluginError,
    Reason as Reason,
    TrainingError as TrainingError,
)
from .contracts.guards import (
    Guard as Guard,
    GuardExamples as GuardExamples,
    GuardTrials as GuardTrials,
)
from .contracts.hooks import (
    API_VERSION as API_VERSION,
    Demo as Demo,
    FileFormat as FileFormat,
    Named as Named,
    hookimpl as hookimpl,
)
from .contracts.pooling import Pooler as Pooler
from .contracts.sample import Array as Array, Examples as Examples, Sample as Sample
from .contracts.trials import Cohort as Cohort, Evidence as Evidence, Trials as Trials
from .datasets.images import write_image as write_image
from .datasets.manifest import Manifest as Manifest
from .datasets.patterns import build_manifest as build_manifest
from .datasets.readers import BytesReader as BytesReader
from .evaluation.applying import apply_fusion as apply_fusion
from .evaluation.estimator import ScoreFusion as ScoreFusion
from .evaluation.evaluation import evaluate as evaluate
from .evaluation.fusion import fuse as fuse
from .evaluation.measurement import measure as measure
from .evaluation.results import Evaluation as Evaluation
from .gallery.duplicate_subjects import Duplicate as Duplicate
from .gallery.enrolment import Enrolment as Enrolment
from .gallery.gallery import Gallery as Gallery
from .gallery.identification import Identification as Identification
from .gallery.model_migration import Migration as Migration
from .graphs.document import parse_setting as parse_setting
from .graphs.graph import Graph as Graph
from .graphs.kinds import KINDS as KINDS
from .io.text import format_table as format_table, printable as printable
from .metrics.rates import Roc as Roc
from .registry import Registry as Registry
from .tools.conversion import convert as convert
from .tools.demo import demo_data as demo_data
from .tools.image_reading import read_image as read_image
from .tools.registration import register as register
from .verification.calibration import calibrate as calibrate
from .verification.decision import Decision as Decision
from .verification.model import Model as Model
from .verification.template import Template as Template
from .verification.trace import trace as trace
from .verification.training import train as train
