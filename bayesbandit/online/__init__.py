"""Learning without a prior: `play` against an adversary, or `minimize` a run of convex costs."""

from bayesbandit.actions.regions.domains import Ball, Box, Simplex
from bayesbandit.online.adversaries import Coins, History, Punisher, leader_trap
from bayesbandit.online.convex import minimize
from bayesbandit.online.costs import Costs, CvxpyCosts, LinearCosts
from bayesbandit.online.descent import BanditGradientDescent, GradientDescent
from bayesbandit.online.experts import EXP3, FollowTheLeader, Hedge
from bayesbandit.online.game import play

__all__ = [
    "EXP3",
    "Ball",
    "BanditGradientDescent",
    "Box",
    "Coins",
    "Costs",
    "CvxpyCosts",
    "FollowTheLeader",
    "GradientDescent",
    "Hedge",
    "History",
    "LinearCosts",
    "Punisher",
    "Simplex",
    "leader_trap",
    "minimize",
    "play",
]
