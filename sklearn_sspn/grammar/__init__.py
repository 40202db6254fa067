"""Image grammars and their text form.

A *production* ``Land -> grass Animal`` says that a region called ``Land`` (its *head*) may be
divided among the *constituents* of its *body*. A symbol that heads a production is a
*nonterminal*; any other is a *terminal* and stands for a class of pixels.
"""

from sklearn_sspn.grammar._grammar import Grammar
from sklearn_sspn.grammar._production import ClassName, GrammarError, Production, Repeated

__all__ = ["ClassName", "Grammar", "GrammarError", "Production", "Repeated"]
