from . import onboard as onboard
from .api.act import Decision as Decision
from .api.act import act as act
from .api.evaluate import evaluate as evaluate
from .api.models import load as load
from .api.predict import predict as predict
from .api.simulate import simulate as simulate
from .api.train import train as train
from .api.watch import watch as watch
from .core.card import Card as Card
from .core.errors import BoardFault as BoardFault
from .core.errors import CompilerUnavailable as CompilerUnavailable
from .core.errors import KpukitError as KpukitError
from .core.errors import NoLabels as NoLabels
from .core.errors import UnreadablePicture as UnreadablePicture
from .core.errors import UnusableCard as UnusableCard
from .core.geometry import convert_boxes as convert_boxes
from .core.predictions import Box as Box
from .core.predictions import Classification as Classification
from .core.predictions import Detections as Detections
from .core.progress import ConsoleReporter as ConsoleReporter
from .core.progress import Reporter as Reporter
from .data.load import load_dataset as load_dataset
from .inference.model import Model as Model
from .inference.results import Result as Result
from .inference.results import Results as Results

__version__: str
