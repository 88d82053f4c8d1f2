"""`torch.distributions`, eager and under `torch.compile`, with argument validation off."""

import torch
from torch import distributions as td

td.Distribution.set_default_validate_args(False)
_TANH = td.TanhTransform()


def _parts(row, parameters, mask, actions=None):
    if row.masked:
        parameters = torch.where(mask, parameters, -1e9)
    for (size, choices, _), p, a in row.split(parameters, actions):
        if choices:
            yield td.Categorical(logits=p.reshape(*p.shape[:-1], size, choices)), a
        else:
            yield td.Normal(p[..., :size], torch.nn.functional.softplus(p[..., size:]) + 1e-3), a


def _quantities(row, new, old, actions, mask):
    terms = []
    for (p, a), (q, _) in zip(_parts(row, new, mask, actions), _parts(row, old, mask), strict=True):
        if isinstance(p, td.Categorical):
            values = p.log_prob(a.long()), q.log_prob(a.long()), p.entropy()
        else:
            x, sample = torch.atanh(a), p.rsample()
            slope = _TANH.log_abs_det_jacobian(x, a)
            entropy = p.entropy() + _TANH.log_abs_det_jacobian(sample, None)
            values = p.log_prob(x) - slope, q.log_prob(x) - slope, entropy
        terms.append([x.sum(-1) for x in (*values, td.kl_divergence(q, p))])
    return [sum(column) for column in zip(*terms, strict=True)]


def _act(row, parameters, mask):
    actions, log_probs = [], []
    for p, _ in _parts(row, parameters, mask):
        x = p.sample()
        squashed = isinstance(p, td.Normal)
        log_prob = (
            p.log_prob(x) - _TANH.log_abs_det_jacobian(x, None) if squashed else p.log_prob(x)
        )
        actions.append(torch.tanh(x) if squashed else x.float())
        log_probs.append(log_prob.sum(-1))
    return torch.cat(actions, -1), sum(log_probs)


def build(name, row, arrays):
    tensors = [torch.tensor(x) for x in arrays]
    function = _quantities if row.step == "learner" else _act
    if name == "torch.compile":
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)

    def learner():
        quantities = function(row, tensors[0].requires_grad_(), *tensors[1:])
        return *quantities, *torch.autograd.grad(sum(quantities).sum(), tensors[0])

    @torch.no_grad()
    def actor():
        return function(row, *tensors)

    return learner if row.step == "learner" else actor, lambda x: x.detach().numpy()
