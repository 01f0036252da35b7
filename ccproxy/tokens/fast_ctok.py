"""A faster implementation of ctok's token count.

ctok marks the word boundaries in a text, and then finds the minimum number of vocabulary pieces that cover
it. No piece spans the boundary of a word or a number, so the count is a sum over the words, the numbers and
the gaps between words. These repeat so often that most of their counts are cached.
The vocabulary and the marking rules are loaded from ctok.
"""

import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path

import ctok
import msgspec
from ctok.constants import (
    ATOM_TO_GLYPH,
    BOW_G,
    EOW_G,
    ESCAPED_MARKER_LITERALS,
    MARKER_GLYPHS,
    PUNCT_SYMS,
    SHIFT_G,
    WORDY,
)
from ctok.engine import ByteFloor
from ctok.main import FAMILIES
from ctok.normalize import classify, mark_case, nfc, stream_norm
from msgspec import Raw, Struct

from ccproxy.tokens.bounded_cache import BoundedCache

# ctok's marking needs about 250 bytes per character, so a longer text is split into chunks.
# Each split causes an error of up to one token.
_MAX_MARKED_LENGTH = 20_000

# Normalized text has no control characters except tabs and newlines, so the others can be sentinels.
_START = "\x01"
_START_AT_SPACE = "\x02"
_END = "\x03"
# `bytes.split` removes whitespace, so the whitespace in a gap is encoded.
_SPACES = " \t\n"
_ENCODED_SPACES = "\x04\x05\x06"
# The marking of a contraction's suffix depends on the preceding text, so the suffix is encoded into the gap.
_SUFFIX_CODES = dict(zip(("s", "t", "d", "m", "ll", "re", "ve"), "\x10\x11\x12\x13\x14\x15\x16", strict=True))
_CONTRACTION = re.compile(f"'({'|'.join(_SUFFIX_CODES)})(?![A-Za-z])")
_SPACE_DECODING_TABLE = bytes.maketrans(_ENCODED_SPACES.encode(), _SPACES.encode())
_GAP_DECODING_TABLE = str.maketrans("", "", _START + _START_AT_SPACE + _END) | {
    ord(code): suffix for suffix, code in _SUFFIX_CODES.items()
}
# A number ends one gap and starts the next.
_NUMBER = re.compile(b"00*")
# For a gap of punctuation and whitespace that does not end in an apostrophe, these patterns implement all of
# ctok's marking rules.
_PLAIN_GAP = re.compile(f"[!-~{''.join(PUNCT_SYMS)}{_SPACES}]+(?<!')")
_PUNCTUATION = r"[^\s0]"
_PUNCTUATION_START = re.compile(f"(?<= )(?={_PUNCTUATION})")
_PUNCTUATION_END = re.compile(f"(?<={_PUNCTUATION})(?= (?! ))")
# No piece spans the boundary of a run of whitespace.
_GAP_RUN = re.compile(r"\s+|[^\s0]+")
_CONTROL_BYTES = bytes([*range(1, 9), *range(11, 32), 127])
_ASCII_BYTES = bytes(range(128))
# A word of one token that is not a contraction suffix.
_PLACEHOLDER_WORD = "a"
_IDEOGRAPHS = re.compile("([\u4e00-\u9fa5]+)")
_PLACEHOLDER_IDEOGRAPH = "文"


def _build_filter_table(characters: str) -> bytes:
    """Return a translation table that replaces every byte outside `characters` with a space."""
    return bytes(byte if chr(byte) in characters else ord(" ") for byte in range(256))


_WORD_TABLE = _build_filter_table(string.ascii_letters)
_NUMBER_TABLE = _build_filter_table(string.digits)
_GAP_TABLE = bytes.maketrans(
    (string.ascii_letters + string.digits + _SPACES).encode(),
    (" " * len(string.ascii_letters) + "0" * len(string.digits) + _ENCODED_SPACES).encode(),
)
# A single space between two words is included in their tokens.
_SINGLE_SPACE_GAP = b"a a".translate(_GAP_TABLE)


class _MarkingRules(Struct):
    """The model attributes that ctok's marking functions read."""

    fold_quotes: bool
    allcaps_min: int | None
    frame_bow: bool = True


class _VocabularyFile(Struct):
    meta: _MarkingRules
    tokens: dict[str, dict[str, Raw]]


class CtokCounter:
    def __init__(self, family: str) -> None:
        path = Path(ctok.__file__).with_name("data") / FAMILIES[f"v{family.removesuffix('.0')}"].pieces
        file = msgspec.json.decode(path.read_bytes(), type=_VocabularyFile)
        self._rules = file.meta
        byte_pieces = file.tokens.pop("bytes_fallback")
        joined_pieces = "\0".join(piece for group in file.tokens.values() for piece in group)
        for atom, glyph in ATOM_TO_GLYPH.items():
            joined_pieces = joined_pieces.replace(atom, glyph)
        pieces = joined_pieces.split("\0")
        pieces += [piece + EOW_G for piece in file.tokens["contractions"]]
        # Maps each prefix of a piece to whether the prefix is itself a piece.
        prefixes = dict.fromkeys(pieces, True)
        for piece in pieces:
            prefix = piece[:-1]
            while prefix and prefix not in prefixes:
                prefixes[prefix] = False
                prefix = prefix[:-1]
        self._piece_prefixes = prefixes
        byte_floor = ByteFloor(byte_pieces, {piece for piece in pieces if len(piece) == 1} - MARKER_GLYPHS)
        self._fallback_tokens = BoundedCache[str, int](
            lambda character: (
                1
                if character in MARKER_GLYPHS
                else byte_floor.cost_char(ESCAPED_MARKER_LITERALS.get(character, character))
            )
        )
        self._count_word_cached = BoundedCache[bytes, int](self._count_ascii_word).__getitem__
        self._count_run_cached = BoundedCache[str, int](self._count_min_pieces).__getitem__
        self._count_number_cached = BoundedCache[bytes, int](
            lambda digits: self._count_min_pieces(digits.decode())
        ).__getitem__
        self._count_gap_cached = BoundedCache[bytes, int](self._count_gap).__getitem__
        self._is_plain_symbol_cached = BoundedCache[str, bool](self._is_plain_symbol).__getitem__
        self._count_word_excess_cached = BoundedCache[str, int](self._count_word_excess).__getitem__
        self._mark_between_ideographs = BoundedCache[str, str](
            lambda text: self._mark_after_ideograph(text + _PLACEHOLDER_IDEOGRAPH)[:-1]
        ).__getitem__

    def count(self, text: str) -> int:
        """Return `ctok.token_count` of `text`, minus the overhead of a message."""
        if not text:
            return 0
        start_sentinel = _START_AT_SPACE if text[0] == " " else _START
        excess_tokens = 0
        if text.isascii() or all(map(self._is_plain_symbol_cached, _get_non_ascii_characters(text))):
            text = text.encode().translate(None, _CONTROL_BYTES).decode().replace("\0", " ")
        else:
            text = self._normalize_text(text)
            letters = [
                character for character in _get_non_ascii_characters(text) if classify(character) == WORDY
            ]
            # A symbol classified as a letter, such as a circled one, changes the marking of an apostrophe.
            if any(unicodedata.category(letter)[0] in "SC" for letter in letters):
                return self._count_with_ctok_marking(text, start_sentinel == _START_AT_SPACE)
            if letters:
                words = text.translate(_get_unicode_word_table()).split()
                excess_tokens = sum(
                    self._count_word_excess_cached(word) for word in words if not word.isascii()
                )
                text = text.translate(_get_placeholder_table())
        if "'" in text:
            text = _CONTRACTION.sub(lambda match: "'" + _SUFFIX_CODES[match[1]], text)
        data = f"{start_sentinel}{text}{_END}".encode()
        gaps = _NUMBER.sub(b"0 0", data.translate(_GAP_TABLE).replace(_SINGLE_SPACE_GAP, b" "))
        return (
            excess_tokens
            + sum(map(self._count_word_cached, data.translate(_WORD_TABLE).split()))
            + sum(map(self._count_number_cached, data.translate(_NUMBER_TABLE).split()))
            + sum(map(self._count_gap_cached, gaps.split()))
        )

    def _is_plain_symbol(self, symbol: str) -> bool:
        """Return whether `symbol` is a non-word character that normalization never changes."""
        is_normal = self._normalize_text(symbol) == symbol
        return is_normal and classify(symbol) != WORDY and unicodedata.category(symbol)[0] != "M"

    def _normalize_text(self, text: str) -> str:
        # ctok folds quotes one character at a time, which takes longer than the rest of the count.
        text = str(nfc(text, fold_quotes=False))
        if self._rules.fold_quotes:
            text = text.replace("‘", "'").replace("’", "'").replace("“", '"').replace("”", '"')
        return text

    def _count_ascii_word(self, letters: bytes) -> int:
        word = letters.decode()
        if word.istitle():
            return self._count_min_pieces(f"{SHIFT_G}{BOW_G}{word.lower()}{EOW_G}")
        if self._rules.allcaps_min is not None and word.isupper():
            marked_word = mark_case(word, self._rules.allcaps_min)
            if marked_word != word:
                return self._count_min_pieces(f"{marked_word[0]}{BOW_G}{marked_word[1:]}{EOW_G}")
        return self._count_min_pieces(f"{BOW_G}{word}{EOW_G}")

    def _count_word_excess(self, word: str) -> int:
        """Return the tokens of a non-ASCII `word`, minus those of the ASCII placeholder that replaces it."""
        tokens = self._count_min_pieces(stream_norm(word, self._rules))
        placeholder = word.translate(_get_placeholder_table()).encode()
        return tokens - self._count_word_cached(placeholder)

    def _count_gap(self, encoded_gap: bytes) -> int:
        """Count the tokens of a gap. A zero at either end represents the adjacent number, and is excluded."""
        gap = encoded_gap.translate(_SPACE_DECODING_TABLE).decode()
        if _PLAIN_GAP.fullmatch(gap):
            marked_text = _PUNCTUATION_START.sub(BOW_G, gap)
            marked_text = EOW_G + _PUNCTUATION_END.sub(EOW_G, marked_text) + BOW_G
            marked_text = marked_text.replace(f"{EOW_G} {BOW_G}", EOW_G + BOW_G)
            return sum(map(self._count_run_cached, _GAP_RUN.findall(marked_text[1:-1])))
        text = gap.translate(_GAP_DECODING_TABLE)
        prefix = "" if gap[0] in (_START, _START_AT_SPACE) else _PLACEHOLDER_WORD
        suffix = "" if gap[-1] == _END else _PLACEHOLDER_WORD
        tokens = self._count_with_ctok_marking(prefix + text + suffix, gap[0] == _START_AT_SPACE)
        return tokens - len(prefix) - len(suffix) - gap.count("0")

    def _count_with_ctok_marking(self, text: str, starts_at_space: bool) -> int:
        tokens = 0
        for start in range(0, len(text) or 1, _MAX_MARKED_LENGTH):
            chunk = text[start : start + _MAX_MARKED_LENGTH]
            tokens += self._count_min_pieces(self._mark_text(chunk, starts_at_space))
            # A message ends in two newlines, and their token can absorb the text's trailing newlines.
            if newline_count := len(chunk) - len(chunk.rstrip("\n")):
                tokens += self._count_min_pieces("\n" * (newline_count + 2)) - 1
        return tokens

    def _mark_text(self, text: str, starts_at_space: bool) -> str:
        """Apply ctok's marking to `text`.

        Ideographs get no markers and are equivalent as context, so the marking between them can be cached.
        """
        prefix, *segments = _IDEOGRAPHS.split(text)
        if not segments:
            return str(stream_norm(text, self._rules, raw_head_space=starts_at_space))
        # The segments at even indexes are runs of ideographs.
        segments[1:-1:2] = map(self._mark_between_ideographs, segments[1:-1:2])
        segments[-1] = self._mark_after_ideograph(segments[-1])
        marked_prefix: str = stream_norm(
            prefix + _PLACEHOLDER_IDEOGRAPH, self._rules, raw_head_space=starts_at_space
        )
        return marked_prefix[:-1] + "".join(segments)

    def _mark_after_ideograph(self, text: str) -> str:
        return str(
            stream_norm(_PLACEHOLDER_IDEOGRAPH + text, self._rules).partition(_PLACEHOLDER_IDEOGRAPH)[2]
        )

    def _count_min_pieces(self, marked_text: str) -> int:
        """Return the minimum number of pieces that cover `marked_text`.

        A character that no piece covers falls back to the tokens of its bytes.
        """
        # Returns True for a piece, False for any other prefix of a piece, and otherwise None.
        look_up_prefix = self._piece_prefixes.get
        length = len(marked_text)
        if look_up_prefix(marked_text):
            return 1
        # By prefix length. A character has at most 4 bytes, so the initial value exceeds any count.
        min_tokens = [4 * length + 1] * (length + 1)
        min_tokens[0] = 0
        for start, character in enumerate(marked_text):
            tokens = min_tokens[start] + 1
            if tokens >= min_tokens[length]:
                continue
            end = start + 1
            is_piece = look_up_prefix(character)
            single_character_tokens = tokens if is_piece else tokens - 1 + self._fallback_tokens[character]
            if single_character_tokens < min_tokens[end]:
                min_tokens[end] = single_character_tokens
            while is_piece is not None and end < length:
                end += 1
                is_piece = look_up_prefix(marked_text[start:end])
                if is_piece and tokens < min_tokens[end]:
                    min_tokens[end] = tokens
        return min_tokens[length]


def _get_non_ascii_characters(text: str) -> set[str]:
    return set(
        text.encode(errors="surrogatepass").translate(None, _ASCII_BYTES).decode(errors="surrogatepass")
    )


def _build_unicode_table(translate_character: Callable[[str, bool], str]) -> BoundedCache[int, str]:
    return BoundedCache(lambda code: translate_character(chr(code), classify(chr(code)) == WORDY))


@cache
def _get_unicode_word_table() -> BoundedCache[int, str]:
    """Return a translation table that replaces every non-word character with a space."""
    return _build_unicode_table(lambda character, is_word: character if is_word else " ")


@cache
def _get_placeholder_table() -> BoundedCache[int, str]:
    """Return a translation table that replaces every non-ASCII word character with an ASCII letter."""
    return _build_unicode_table(
        lambda character, is_word: _PLACEHOLDER_WORD if is_word and not character.isascii() else character
    )
