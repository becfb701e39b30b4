"""Every weight of the ranking. `benchmarks/recall.py` shows what each signal is worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Weights:
    """A term that names the question's subject weighs 1, and the best keyword match scores 1."""

    # BM25's k1 and b.
    saturation: float = 1.0
    brevity: float = 0.5

    weak_term: float = 0.4
    """Names of speakers, dates, words of asking, roots, and everyday characters and pairs."""
    kind: float = 0.9
    """The members of a kind that the question names, such as "oboe" for "instrument"."""
    aside: float = 0.7
    """The terms outside the sentence that asks."""
    leaning: float = 0.4
    """The terms of the turn before a follow-up."""

    neighbour: float = 0.4
    """What a message borrows of a term in the next one to it. Two away, it is half as much."""
    topic: float = 0.5
    """What it gains for each term within eight messages."""

    short_reply: float = 80
    """The count of terms past which an assistant's message counts for less, in proportion."""
    long_reply: float = 0.3
    """The least that is left of it. A question about what the assistant said damps nothing."""
    preference: float = 0.6
    """The boost for a user's likes, dislikes and standing wishes, unless asked about the past."""
    mark: float = 1.5
    """The weight of being such a message, and of sharing a topic such as food, as if terms."""
    any_preference: float = 0.2
    """The most that either is worth, as a share of the question's whole subject."""

    meaning: float = 2.0
    """The nearest vector's score."""
    named_meaning: float = 0.75
    """The same for a question that names a speaker, which an embedder can't weigh."""
    unspaced_meaning: float = 0.25
    """The share of that for Chinese and its like, which many embedders read badly."""
    speaker: float = 1.0
    """The boost for the speaker whom the question names."""
    date: float = 1.0
    """The boost for messages from the days that the question names."""
    talk_date: float = 3.0
    """How many times that boost is, when the question asks what was said then."""
    date_alone: float = 0.2
    """What those messages score with no match at all."""
    decay: float = 0.1
    """What a memory loses when it has wholly faded."""

    # A turn that doesn't ask about the past recalls only if some message has this share of its
    # subject, or is this close in meaning. Less will do if its speaker speaks of themselves.
    coverage: float = 0.6
    own_coverage: float = 0.2
    closeness: float = 0.4
    own_closeness: float = 0.1
    preference_closeness: float = 0.15
    """The same for a preference, in a turn that may be for advice."""
    ample_match: float = 3.0
    """The worth of a match that counts as a question's whole subject, however long that is."""
    least_subject: float = 1.8
    """The fewest terms that a subject counts as, so that one word of "Oh, how odd" is no match."""

    # Unasked, a match (1 for a word that only this message has, if the question has no other)
    # must reach a bar that rises from the first of these to the second as the memory fades.
    fresh_bar: float = 0.15
    faded_bar: float = 0.4
    least_share: float = 0.25
    """Unasked, a message must also score this share of the best one."""
    neighbour_share: float = 0.35
    """The same for one whose exchange has no match."""
    own_words: bool = True
    """Whether the user's own words fill the room that a question about the past leaves."""
    beside_shown: float = 0.8
    """The share of the best score in the window that a message must reach for such a turn."""
    mention_bar: float = 0.25
    """The match from which a user's message counts as bringing a subject up again."""

    fact_topic: float = 0.6
    """What a fact scores for sharing only a topic with the question, such as food or work."""
    fact_closeness: float = 0.2
    """How close in meaning a fact must be, to be found with no word in common."""
    fact_bar: float = 0.2
    """Unasked, the score at which a fact that isn't in the window comes back."""
