"""What happened when: actions from a sensor's frames, as they come."""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_geometric.data import Batch, Data

from pyg_spectral.arguments import check_optional_counts
from pyg_spectral.ops.batching import check_points
from pyg_spectral.transforms.activity import Segmenter, Span, even_rows
from pyg_spectral.transforms.background import FRAME_POINTS, camera_of, upwards
from pyg_spectral.transforms.features import feature
from pyg_spectral.transforms.room import Room, find_room

if TYPE_CHECKING:
    from pyg_spectral.inference.predictor import Predictor

# Motion that never pauses is answered after so many clips' length.
_LONGEST_CLIPS = 8
# The room is looked for at every so many frames, in some of those since.
_ROOM_EVERY, _ROOM_FRAMES = 24, 4


class Action(NamedTuple):
    """An action's class, its first and last frame, and the model's probability for the class.

    Example:
        >>> from pyg_spectral.inference import Action
        >>> Action("wave", 30, 74, 0.9)._asdict()
        {'label': 'wave', 'start': 30, 'end': 74, 'confidence': 0.9}
    """

    label: str
    start: int
    end: int
    confidence: float


class _Frame(NamedTuple):
    time: int
    pos: ndarray
    features: dict[str, Tensor]


def _as_data(frame: Data | Tensor | ndarray | None) -> Data:
    if isinstance(frame, Data):
        return frame
    if frame is None:
        return Data(pos=torch.empty(0, 3))
    return Data(pos=frame if isinstance(frame, Tensor) else torch.from_numpy(np.array(frame, "f4")))


class Stream:
    r"""Takes one frame at a time, and gives each action once a pause has ended it.

    It holds only the frames of the action under way, at most eight clips' length of them, and its
    answers are those of :meth:`Predictor.timeline`. :meth:`Predictor.stream` makes one.

    Args:
        predictor (Predictor): A model that classifies videos.
        up (str, optional): The axis that points up; by default as for the predictor.
        pause (int, optional): So many idle frames end an action. By default the model's.
        votes (int): Average over so many seeded, augmented views. (default: :obj:`0`)

    Example:
        >>> import pyg_spectral
        >>> from pyg_spectral.datasets import ProceduralActions
        >>> video = ProceduralActions(size=1, num_points=600, frames=20)[0]
        >>> stream = pyg_spectral.load("sts-mixer-msr").stream()
        >>> frames = [video.pos[video.time == time] for time in video.time.unique()]
        >>> len([action for frame in frames for action in stream.push(frame)] + stream.flush())
        1
    """

    def __init__(
        self,
        predictor: "Predictor",
        up: str | None = None,
        pause: int | None = None,
        votes: int = 0,
    ) -> None:
        predictor.read_options()
        pipeline, task = predictor.pipeline, predictor.task
        if pipeline is None or predictor.clip_length == 1 or task.per_point or not task.classes:
            raise ValueError("A timeline needs a model that classifies videos")
        check_optional_counts(pause=pause)
        upwards(up or "y")
        self._predictor, self._steps, self._up, self._votes = predictor, pipeline.steps, up, votes
        cut, longest = pipeline.splitter, _LONGEST_CLIPS * predictor.clip_length
        self._segmenter = Segmenter(pause or cut.pause, cut.shortest, cut.still, longest)
        self._frames: deque[_Frame] = deque()
        self._glimpses: deque[ndarray] = deque(maxlen=_ROOM_FRAMES)
        self._room: Room | None = None
        self._camera: ndarray | None = None
        self._time, self._answered, self._count = -1, -1, 0

    def push(self, frame: Data | Tensor | ndarray | None, time: int | None = None) -> list[Action]:
        r"""Takes a frame. Returns the actions that are now known to have ended, usually none.

        Args:
            frame (Data or Tensor or None): Coordinates :math:`(N, 3)`, or a cloud with them and
                the model's features. :obj:`None` is a frame without points.
            time (int, optional): The frame's number, which may skip. By default the frame's own
                :obj:`time` if that is later than the last, and otherwise the next, from 0.
        """
        data = _as_data(frame)
        times = torch.as_tensor(data.get("time", [])).unique()
        if isinstance(data, Batch) or len(times) > 1:
            raise ValueError("A stream takes one frame at a time; timeline() takes a whole video")
        time = max([self._time + 1, *times.tolist()]) if time is None else time
        if time % 1 or time <= self._time:
            raise ValueError(f"Frame numbers must be whole and rise from 0; {time} does not")
        kept = self._take(data, int(time))
        self._time = kept.time
        if len(kept.pos):
            self._frames.append(kept)
        actions = self._classify(self._segmenter.push(kept.time, self._person(kept.pos)))
        needed = self._segmenter.undecided(kept.time)
        while self._frames and self._frames[0].time < needed:
            self._frames.popleft()
        return actions

    def flush(self) -> list[Action]:
        """Ends the action under way, as at the end of a recording."""
        actions = self._classify(self._segmenter.flush())
        self._frames.clear()
        return actions

    def _take(self, frame: Data, time: int) -> _Frame:
        """Checks a frame before any state changes, and copies what is needed of it."""
        if isinstance(frame.pos, Tensor) and not frame.pos.numel():
            return _Frame(time, np.empty((0, 3), np.float32), {})
        pos = check_points(frame.pos, dimensions=3).detach().cpu().float().numpy()
        rows = even_rows(pos, FRAME_POINTS)
        features = {name: feature(frame, name).detach().cpu()[rows] for name in self._steps.stored}
        if (width := sum(x.size(1) for x in features.values())) != self._steps.stored_width:
            raise ValueError(f"the model takes {self._steps.stored_width} features, not {width}")
        if self._camera is None:
            self._camera = camera_of(frame)
            self._up = self._predictor.up_of(frame, self._up)
        # Files that are read one by one may each have an origin of their own.
        shift = self._camera - camera_of(frame)
        return _Frame(time, (pos.take(rows, axis=0) + shift).astype(np.float32), features)

    def _person(self, pos: ndarray) -> ndarray:
        """The points whose motion counts. The model is given whole frames, room and all."""
        if not (self._steps.remove_background and len(pos) and self._camera is not None):
            return pos
        if self._count % (_ROOM_EVERY // _ROOM_FRAMES) == 0:
            self._glimpses.append(pos)
        if self._count % _ROOM_EVERY == 0:
            up = upwards(self._up or self._steps.up or "-y")
            self._room = find_room(self._glimpses, up, self._camera)
        self._count += 1
        return pos[self._room.person(pos)] if self._room else pos

    def _classify(self, spans: list[Span]) -> list[Action]:
        actions = []
        for start, end in spans:
            frames = [f for f in self._frames if max(start, self._answered + 1) <= f.time <= end]
            if not frames or self._camera is None:
                continue
            start, end, sizes = frames[0].time, frames[-1].time, [len(f.pos) for f in frames]
            clip = Data(
                pos=torch.from_numpy(np.concatenate([f.pos for f in frames])),
                time=torch.from_numpy(np.repeat([f.time - start for f in frames], sizes)),
                origin=torch.from_numpy(-self._camera[None]),
                **{n: torch.cat([f.features[n] for f in frames]) for n in self._steps.stored},
            )
            (found,) = self._predictor.predict_all([clip], self._up, votes=self._votes, split=False)
            label = self._predictor.classes[int(found.argmax())]
            actions.append(Action(label, start, end, float(found.max())))
            self._answered = end
        return actions
