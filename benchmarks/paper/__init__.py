"""The comparison with alpha-expansion and belief propagation from the SSPN paper.

The inputs are ten 320x240 images of the Stanford Background data set (Gould, Fulton and Koller,
ICCV 2009; labelled by Mechanical Turk workers), with model-made costs for its 8 classes. For the
three sweeps, images and costs are averaged over 8x8 blocks, which leaves 40x30 pixels, and
boundaries are divided by 8. All methods get the same arrays. Boundaries are quoted at full size.
At this size ``multiscale`` has little to coarsen, so the sweeps understate its lead.

``benchmarks/layered.py`` draws the grammars, in the paper's shapes:

===========  ============  ===============  ====================  ==========
Sweep        Height        Symbols a layer  Productions a symbol  Boundary
===========  ============  ===============  ====================  ==========
Boundary     2             3                4                     0.3 to 100
Height       0 to 4 and 6  4                3                     10
Productions  2             4                1 to 6                10
Full size    2             4                3                     20
===========  ============  ===============  ====================  ==========

The start symbol has a production for each pair of symbols below it, and the last layer shares out
the 28 pairs of classes. Each layer's boundary is 0.85 of the one above. The productions' costs are
random, whereas the paper derives its weights from the labels. Three symbols form only three pairs,
so the boundary sweep's fourth production repeats a symbol. There is one grammar per setting.

The *flat MRF* has a label for each path from the start symbol to a class. Neighbours pay the
boundary of the production at which their paths part, or infinity if they choose different
productions for one node. All three variants of alpha-expansion start from the best single label,
try the labels from cheapest to dearest, and stop once every label has failed since the last gain.

``plain_expansion``
    One cut on all pixels for each label, as a general solver does. Infinity is replaced by more
    than a move could gain. The energy is finite throughout, which keeps each move submodular and
    exact. At full size these heavy edges make the cuts very slow.

``expansion``
    The same moves and the same result, sooner. Pixels tied together by infinite terms become one
    node, and labels under the start symbol's other productions are skipped, as they cannot help.

``valid_expansion``
    Not in the paper: a second source of valid parses to compare energies with. Each move forces
    its label on all pixels that disagree with it about a production, and the search is run once
    from each production of the start symbol.

``bp``
    Max-product belief propagation on the *multi-level MRF*, which has a variable for each pixel
    and level, labelled by a production and one of its constituents. The infinite terms between
    levels are exact: each pixel's column is solved as a chain, so it always decodes to a path.
    Those within a level are 10,000, since messages would otherwise overflow. As in appendix B,
    they are dropped for a symbol that can occur twice in a level. Messages take time linear in the
    number of labels and are damped by half. It stops when they change by less than 0.001, or when
    no label has changed for 10 iterations. It is written in NumPy; compiled code would be faster.

Infinite terms between *neighbours* do not make a labelling a parse: one node can still use two
productions in places that do not touch, and so undercut every real parse. An evaluator that shares
no code with the package's inference therefore records two things for each answer: its energy in
the flat MRF, and whether every node uses one production. Its energies agree with the methods' own
to 1 part in 100 million.

Times are CPU seconds from the arrays to the answer. The methods take turns on each image. Accuracy
is the share of labelled pixels that are right. Each point is a mean over the ten images.

A run is capped at 12 seconds (300 at full size), 2 GB, and 200 iterations of belief propagation. A
capped baseline is scored on what it has by then. Such points are hollow in the plots and starred
in the tables. Infinite energies are not plotted. ``plain_expansion`` is not run above height 4,
nor ``valid_expansion`` above height 3.

``--plain-cases 2`` adds two full-size sweeps of ``plain_expansion``, which take minutes each.
``--methods pixel multiscale`` runs only those again and keeps the other rows, and ``--methods``
alone only reports.

The data is not distributed with the project. ``DIR/parsing`` holds ``cases/*.npz`` (arrays
``image``, ``costs`` and ``labels``), ``grammars/height_2.txt`` for the full-size runs, and
``best_known.csv`` (columns ``grammar``, ``case`` and ``energy``).
"""
