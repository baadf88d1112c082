from . import onboard as onboard
from .api.evaluate import evaluate as evaluate
from .api.models import load as load
from .api.simulate import simulate as simulate
from .api.train import train as train
from .api.watch import watch as watch
from .core.errors import KpukitError as KpukitError
from .core.geometry import convert_boxes as convert_boxes
from .data.load import load_dataset as load_dataset

__version__: str
