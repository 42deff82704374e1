"""One self-contained page of thumbnails. It needs no script, and holds no path above the folders that were given."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import torch

from fewforge.backbones.cache import Cache
from fewforge.backbones.encoding import batched
from fewforge.errors import InputError
from fewforge.media import thumbnails
from fewforge.model.reading import Place
from fewforge.reports.tables import Table, printable
from fewforge.utils.files import written_whole
from fewforge.utils.progress import progress

MOST_CARDS = 12_000
# A browser lays out only the cards that are unfolded.
CARDS_UNFOLDED, CARDS_PER_FOLD = 36, 300
THUMBNAILS_PER_COMMIT = 256


@dataclass(frozen=True)
class Beside:
    """Files to compare with, under a caption."""

    caption: str
    places: Sequence[Place]


@dataclass(frozen=True)
class Card:
    """
    Attributes:
        share: From 0 to 1, drawn as a bar.
        rank: A section shows its lowest ranks first, and keeps those if it must leave some cards out.
    """

    place: Place
    headline: str
    share: float | None = None
    remark: str = ""
    beside: Sequence[Beside] = ()
    rank: float = 0.0


@dataclass
class Section:
    """`count` is the number of its cards before any were left out. `alert` marks one that needs attention."""

    title: str
    note: str = ""
    alert: bool = False
    cards: list[Card] = field(default_factory=list)
    count: int = 0


class Gallery:
    """Takes any number of cards, and keeps at most `MOST_CARDS`.

    Attributes:
        figures: A name and a value for each figure at the top of the page.
    """

    def __init__(self, title: str, introduction: str, sections: Iterable[tuple[object, Section]] = ()) -> None:
        self.title, self.introduction, self.sections = title, introduction, dict(sections)
        self.figures: dict[str, str] = {}
        self.tables: list[Table] = []
        self._held = 0

    def add(self, key: object, card: Card) -> None:
        self.sections[key].cards.append(card)
        self.sections[key].count += 1
        self._held += 1
        if self._held > 2 * MOST_CARDS:
            self._trim()

    def write(self, path: Path, cache: bool = True) -> None:
        self._trim()
        sections = [section for section in self.sections.values() if section.count]
        cards = [card for section in sections for card in section.cards]
        # A file that stands beside many cards is embedded once, as a style.
        compared = dict.fromkeys(place for card in cards for beside in card.beside for place in beside.places)
        pictures = _pictures([*(card.place for card in cards), *compared], cache)
        clips = {place for place in pictures if place.is_clip}
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("fewforge.reports", "."),
            autoescape=True,
            trim_blocks=True,
            finalize=lambda value: printable(value) if type(value) is str and not value.isprintable() else value,
        )
        page = environment.get_template("gallery.html.jinja").generate(
            page=self,
            sections=sections,
            pictures=pictures,
            clips=clips,
            styles={place: number for number, place in enumerate(compared) if place in pictures},
            lacks_pictures=any(card.place.file is None for card in cards),
            unfolded=CARDS_UNFOLDED,
            per_fold=CARDS_PER_FOLD,
        )
        with written_whole(path) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(page)

    def _trim(self) -> None:
        """The largest sections give up their last cards. Small ones stay whole."""
        room, sections = MOST_CARDS, sorted(self.sections.values(), key=lambda section: len(section.cards))
        for number, section in enumerate(sections):
            section.cards = sorted(section.cards, key=lambda card: card.rank)[: room // (len(sections) - number)]
            room -= len(section.cards)
        self._held = MOST_CARDS - room


def _pictures(places: Sequence[Place], cache: bool) -> dict[Place, str]:
    """A JPEG in Base64 for each place whose file can still be read."""
    whole = [place for place in dict.fromkeys(places) if place.file and not place.span]
    made = _thumbnails(whole, cache)
    pieces: dict[Path, list[Place]] = defaultdict(list)
    for place in places:
        if place.file and place.span:
            pieces[place.file].append(place)
    for video, own in pieces.items():
        with suppress(InputError):
            made |= zip(own, thumbnails.span_strips(video, [place.span for place in own if place.span]), strict=True)
    return {place: base64.b64encode(picture).decode() for place, picture in made.items() if picture}


def _thumbnails(places: Sequence[Place], cache: bool) -> dict[Place, bytes]:
    """A cached one starts with its file's digest, by which `teach --forget` erases it."""

    def drawn(place: Place) -> bytes:
        with suppress(InputError):
            return thumbnails.thumbnail(place.file) if place.file else b""
        return b""

    recipe = "thumbnails", thumbnails.SIDE, thumbnails.STRIP_SIDE, thumbnails.STRIP_FRAMES, thumbnails.QUALITY
    with Cache(recipe, cache) as stored, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        made = {place: found[len(place.digest) :] for place in places if (found := stored.get(place.digest))}
        missing = [place for place in places if place not in made]
        for part in progress(list(batched(missing, THUMBNAILS_PER_COMMIT)), "Drawing thumbnails"):
            made |= zip(part, pool.map(drawn, part), strict=True)
            stored.put((place.digest, place.digest.encode() + made[place]) for place in part if made[place])
    return made
