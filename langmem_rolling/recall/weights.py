"""The weights of the ranking. `benchmarks/recall.py` shows what each signal is worth.

A term that names the question's subject weighs 1, and the best keyword match scores 1.
"""

# BM25's k1 and b.
SATURATION, BREVITY = 1.0, 0.5

# Names of speakers, dates, words of asking, and everyday characters and pairs.
WEAK_TERM = 0.4
# The members of a kind that the question names, such as "oboe" for "instrument".
KIND = 0.9
# The terms outside the sentence that asks, and those of the turn before a follow-up.
ASIDE, LEANING = 0.7, 0.4

# What a message borrows of a term in the next one (half as much two away), and within eight.
NEIGHBOUR, TOPIC = 0.4, 0.5
# Past this count of terms an assistant's message counts for less, in proportion, down to this,
# or to this in a long turn.
SHORT_REPLY, LONG_REPLY, LONG_REPLY_AT_WORK = 60, 0.3, 0.7
# The boost for a user's likes, dislikes and standing wishes, unless asked about the past.
PREFERENCE = 0.6
# Being such a message, and sharing a topic such as food, weigh this much as if they were terms,
# up to this share of the question's whole subject.
MARK, ANY_PREFERENCE = 1.5, 0.2

# The nearest vector's score. It is less for a question that names a speaker, which an embedder
# can't weigh, and a share of that for Chinese and its like, which many embedders read badly.
MEANING, NAMED_MEANING, UNSPACED_MEANING = 2.0, 0.75, 0.25
# The boost for the speaker whom the question names.
SPEAKER = 1.0
# The boost for messages from the days that the question names, how many times that it is when
# the question asks what was said then, and what those messages score with no match at all.
DATE, TALK_DATE, DATE_ALONE = 1.0, 3.0, 0.2
# What a memory loses when it has wholly faded.
DECAY = 0.1

# A turn that doesn't ask about the past recalls only if some message has this share of its
# subject. Less will do if its speaker speaks of themselves, in a brief remark or otherwise.
COVERAGE, REMARK_COVERAGE, OWN_COVERAGE = 0.6, 0.4, 0.2
# Or is this close in meaning. Less will do then too, and for a preference if advice may be wanted.
CLOSENESS, OWN_CLOSENESS, PREFERENCE_CLOSENESS = 0.4, 0.1, 0.15
# The worth of a match that counts as a question's whole subject, however long that is.
AMPLE_MATCH = 3.0
# The fewest terms that a subject counts as, so that one word of "Oh, how odd" is no match.
LEAST_SUBJECT = 2.2

# Unasked, a match (1 for a word that only this message has, if the question has no other) must
# reach a bar that rises from the first of these to the second as the memory fades.
FRESH_BAR, FADED_BAR = 0.15, 0.4
# It must also score this share of the best one, or this if its own exchange has no match.
LEAST_SHARE, NEIGHBOUR_SHARE = 0.25, 0.35
# The share of the best score in the window that a message must reach in an ordinary turn.
BESIDE_SHOWN = 0.8
# The match from which a user's message counts as bringing a subject up again.
MENTION_BAR = 0.25

# What a fact scores for sharing only a topic with the question, such as food or work.
FACT_TOPIC = 0.6
# How close in meaning a fact must be to be found with no word in common, and what it must score
# to come back unasked.
FACT_CLOSENESS, FACT_BAR = 0.2, 0.2
