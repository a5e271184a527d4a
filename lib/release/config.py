"""Settings of the release policy."""

from typing import Literal

from pydantic import Field

from sidflow.lib.settings import Settings, Share


class Gates(Settings):
    """Bounds past which a release, a day's events or a model is held back."""

    max_crowding: Share = Field(0.5, description="Any level's Gini, above that of uniform codes.")
    max_catalog_loss: Share = Field(
        0.2, description="Fall in the catalog's size, from its peak in the last 14 releases of IDs."
    )
    max_retired: Share = Field(0.5, description="Share of the published items that one release may retire.")
    max_feed_loss: Share = Field(
        0.1, description="Share that a new catalog or users file may lose of a column, of recent events or of recall."
    )
    max_traffic_loss: Share = Field(0.6, description="Fall in a day's events from the usual, or in the whole log's.")
    max_item_share: Share = Field(0.25, description="Share of a day's events that one item may suddenly take.")
    max_score_loss: Share = Field(0.5, description="Fall in a champion's score on a new day, from its usual one.")
    max_exposure_rise: Share = Field(
        0.3, description="Rise, from champion to challenger, in the share of top tens that hold one item."
    )
    tolerance: Share = Field(
        0.05, description="Share of a champion's score that a challenger may lose. 2.5 times that must be ruled out."
    )
    cases: int = Field(5000, ge=50, description="Events kept out of training to judge; at most a tenth of the log.")
    unjudged: Literal["auto", "promote", "hold"] = Field(
        "auto", description="A challenger that cannot be judged. `auto` holds it, unless the log has under 500 events."
    )
