"""Each family from its definition, in mpmath. Nothing here imports the library.

An oracle is one element of an action: a density on an interval, plus atoms. `expect` integrates
against the law that entropy and KL are defined on.
"""

import mpmath as mp

mp.mp.dps = 30


def softplus(x):
    return mp.log1p(mp.exp(x))


def std_of(raw):
    return softplus(raw) + mp.mpf("0.001")


def capped(std, least, most):
    half = (mp.mpf(most) - mp.mpf(least)) / 2
    u = (std - mp.mpf(least)) / half - 1
    return std if u <= 0 else mp.mpf(least) + half * (1 + u / mp.sqrt(1 + u * u))


def integrate(f, points):
    with mp.workdps(20):
        return mp.quad(f, sorted(set(points)), method="gauss-legendre", maxdegree=4)


class Oracle:
    def entropy(self):
        return -self.expect(self.log_law)

    def kl(self, other):
        return self.expect(lambda x: self.log_law(x) - other.log_law(x))


class Normal(Oracle):
    """Its law is over the normal's own value x; `push` gives the action."""

    def __init__(self, loc, std, low=-1, high=1):
        self.loc, self.std, self.low, self.high = map(mp.mpf, (loc, std, low, high))
        self.middle, self.half = (self.low + self.high) / 2, (self.high - self.low) / 2
        self.log_height, self.log_half = -mp.log(self.std * mp.sqrt(2 * mp.pi)), mp.log(self.half)

    def log_pdf(self, x):
        return self.log_height - ((x - self.loc) / self.std) ** 2 / 2

    def log_tail(self, x, side):
        w = side * (self.loc - x) / self.std
        return mp.log(mp.ncdf(w)) if w < 0 else mp.log1p(-mp.ncdf(-w))

    def unit(self, action):
        return (action - self.middle) / self.half

    def push(self, x):
        return x

    def log_slope(self, x):
        return 0

    def log_law(self, x):
        return self.log_pdf(x) - self.log_slope(x)

    def log_prob(self, action):
        return self.log_pdf(action)

    def expect(self, f):
        points = [self.loc + k * self.std for k in (-9, -3, 0, 3, 9)]
        points += [x for x in (-20, -4, -1, 0, 1, 4, 20) if points[0] < x < points[4]]
        return integrate(lambda x: mp.exp(self.log_pdf(x)) * f(x), points)


class Clipped(Normal):
    def push(self, x):
        return self.middle + self.half * min(max(x, -1), 1)

    def log_slope(self, x):
        return self.log_half

    def log_prob(self, action):
        return self.log_law(self.unit(action))


class Tanh(Normal):
    threshold = mp.mpf("0.999")

    def push(self, x):
        return self.middle + self.half * mp.tanh(x)

    def log_slope(self, x):
        return self.log_half - 2 * mp.log(mp.cosh(x))

    def log_prob(self, action):
        y, t = self.unit(action), self.threshold
        if abs(y) < t:
            return self.log_law(mp.atanh(y))
        return self.log_tail(mp.sign(y) * mp.atanh(t), mp.sign(y)) - mp.log((1 - t) * self.half)


class OneBound(Normal):
    def __init__(self, loc, std, bound, sign, margin=1e-6):
        super().__init__(loc, std)
        self.bound, self.sign, self.margin = bound, sign, mp.mpf(margin)

    def push(self, x):
        return self.bound + self.sign * softplus(self.sign * x)

    def log_slope(self, x):
        return -softplus(-self.sign * x)

    def log_prob(self, action):
        gap = self.sign * (mp.mpf(action) - self.bound)
        x = self.sign * mp.log(mp.expm1(max(gap, self.margin)))
        if gap > self.margin:
            return self.log_law(x)
        return self.log_tail(x, -self.sign) - mp.log(self.margin)


class Truncated(Clipped):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        far = abs(self.loc)
        self.log_inside = mp.log(mp.ncdf((1 - far) / self.std) - mp.ncdf((-1 - far) / self.std))

    def log_law(self, x):
        return self.log_pdf(x) - self.log_inside - self.log_half

    def log_prob(self, action):
        return self.log_law(min(max(self.unit(action), -1), 1))

    def expect(self, f):
        peak = min(max(self.loc, -1), 1)
        scale = self.std / (1 + abs(self.loc - peak) / self.std)
        points = [min(max(peak + k * scale, -1), 1) for k in (-60, -9, -3, 0, 3, 9, 60)]
        return integrate(lambda x: mp.exp(self.log_pdf(x) - self.log_inside) * f(x), points)


class Censored(Truncated):
    def log_law(self, x):
        return self.log_tail(x, x) if abs(x) == 1 else self.log_pdf(x) - self.log_half

    def expect(self, f):
        atoms = sum(mp.exp(self.log_tail(x, x)) * f(x) for x in (-1, 1))
        return atoms + mp.exp(self.log_inside) * super().expect(f)


class Beta(Oracle):
    def __init__(self, raw_alpha, raw_beta, low=-1, high=1):
        self.a, self.b = 1 + softplus(raw_alpha), 1 + softplus(raw_beta)
        self.low, self.range = mp.mpf(low), mp.mpf(high) - low
        self.log_total = mp.log(mp.beta(self.a, self.b) * self.range)

    def push(self, x):
        return self.low + self.range * x

    def log_law(self, x):
        return (self.a - 1) * mp.log(x) + (self.b - 1) * mp.log(1 - x) - self.log_total

    def log_prob(self, action):
        edge = mp.mpf("1e-6")
        return self.log_law(min(max((action - self.low) / self.range, edge), 1 - edge))

    def expect(self, f):
        # Over the logit of x, where the density is smooth and has no ends.
        centre, width = mp.log(self.a / self.b), mp.sqrt(1 / self.a + 1 / self.b)
        points = [min(max(centre + k * width, -40), 40) for k in (-36, -9, -3, 0, 3, 9, 36)]

        def integrand(u):
            x = 1 / (1 + mp.exp(-u))
            return mp.exp(self.log_law(x)) * self.range * x * (1 - x) * f(x)

        return integrate(integrand, points)


class Dirichlet:
    """A whole action, by the textbook's closed forms. Its elements are the Beta marginals."""

    def __init__(self, raw):
        self.c = [1 + softplus(x) for x in raw]
        self.total = sum(self.c)
        self.log_norm = sum(map(mp.loggamma, self.c)) - mp.loggamma(self.total)

    def _log_density(self, logs):
        return mp.fdot([c - 1 for c in self.c], logs) - self.log_norm

    def _mean_logs(self):
        return [mp.digamma(c) - mp.digamma(self.total) for c in self.c]

    def log_prob(self, action):
        shares = [max(mp.mpf(x), mp.mpf("1e-10")) for x in action]
        return self._log_density([mp.log(x / sum(shares)) for x in shares])

    def entropy(self):
        return -self._log_density(self._mean_logs())

    def kl(self, other):
        return -self.entropy() - other._log_density(self._mean_logs())

    def moments(self, power):
        return [mp.rf(c, power) / mp.rf(self.total, power) for c in self.c]


class Categorical(Oracle):
    def __init__(self, logits, start=0):
        total = mp.log(sum(map(mp.exp, logits)))
        self.log_probs = {start + i: logit - total for i, logit in enumerate(logits)}

    def push(self, x):
        return x

    def log_law(self, x):
        return self.log_probs[int(x)]

    log_prob = log_law

    def expect(self, f):
        return sum(mp.exp(log_p) * f(x) for x, log_p in self.log_probs.items())


class Independent:
    """A whole action, from the oracles of its elements."""

    def __init__(self, *elements):
        self.elements = elements

    def log_prob(self, action):
        return sum(e.log_prob(mp.mpf(a)) for e, a in zip(self.elements, action, strict=True))

    def entropy(self):
        return sum(e.entropy() for e in self.elements)

    def kl(self, other):
        return sum(p.kl(q) for p, q in zip(self.elements, other.elements, strict=True))

    def moments(self, power):
        return [e.expect(lambda x, e=e: e.push(x) ** power) for e in self.elements]


class OneOf:
    """A selector, and a branch of one element for each choice."""

    def __init__(self, logits, *branches):
        self.selector, self.branches = Categorical(logits), branches

    def log_prob(self, action):
        i = int(action[0])
        return self.selector.log_prob(i) + self.branches[i].log_prob(mp.mpf(action[1 + i]))

    def entropy(self):
        return self.selector.entropy() + self.selector.expect(lambda i: self.branches[i].entropy())

    def kl(self, other):
        within = self.selector.expect(lambda i: self.branches[i].kl(other.branches[i]))
        return self.selector.kl(other.selector) + within

    def moments(self, power):
        within = Independent(*self.branches).moments(power)
        weighted = [mp.exp(self.selector.log_prob(i)) * m for i, m in enumerate(within)]
        return [self.selector.expect(lambda i: i**power), *weighted]


class Mixture:
    """Components that are whole actions. Entropy and KL are the bounds that the manual defines."""

    def __init__(self, make, p, count, most_entropy):
        size, self.most = len(p) // count - 1, most_entropy
        self.selector = Categorical(p[:count])
        self.components = [make(p[count + i * size :][:size]) for i in range(count)]

    def _mean(self, f):
        return self.selector.expect(lambda i: f(self.components[i]))

    def log_prob(self, action):
        return mp.log(self._mean(lambda c: mp.exp(c.log_prob(action))))

    def entropy(self):
        def overlap(own):
            return self._mean(lambda other: 1 if other is own else mp.exp(-own.kl(other)))

        within = self._mean(lambda c: c.entropy())
        gain, room = -self._mean(lambda c: mp.log(overlap(c))), self.most - within
        if gain <= 0.8 * room:
            return within + gain
        return within + room * (1 - 0.04 / (gain / room - 0.6))

    def kl(self, other):
        within = self.selector.expect(lambda i: self.components[i].kl(other.components[i]))
        return self.selector.kl(other.selector) + within

    def moments(self, power):
        each = [c.moments(power) for c in self.components]
        return [self.selector.expect(column.__getitem__) for column in zip(*each, strict=True)]


class FullCovariance(Independent):
    """`kind` is Normal, Clipped or Tanh. The elements are the marginals."""

    def __init__(self, kind, p, n, *bounds):
        self.loc, factor, below = mp.matrix(p[:n]), mp.zeros(n), iter(p[2 * n :])
        for i in range(n):
            factor[i, i] = std_of(p[n + i])
            for j in range(i):
                factor[i, j] = next(below)
        self.n, self.covariance = n, factor * factor.T
        super().__init__(*(kind(p[i], mp.sqrt(self.covariance[i, i]), *bounds) for i in range(n)))

    def _distance(self, x):
        return ((x - self.loc).T * self.covariance**-1 * (x - self.loc))[0]

    def _log_volume(self):
        return mp.log(mp.det(2 * mp.pi * self.covariance)) / 2

    def log_prob(self, action):
        e, x = self.elements[0], list(map(mp.mpf, action))
        if isinstance(e, Tanh):
            x = [mp.atanh(min(max(e.unit(a), -e.threshold), e.threshold)) for a in x]
        elif isinstance(e, Clipped):
            x = [e.unit(a) for a in x]
        return -self._distance(mp.matrix(x)) / 2 - self._log_volume() - sum(map(e.log_slope, x))

    def entropy(self):
        return self._log_volume() + self.n / 2 + sum(e.expect(e.log_slope) for e in self.elements)

    def kl(self, other):
        product = other.covariance**-1 * self.covariance
        trace = sum(product[i, i] for i in range(self.n))
        volumes = other._log_volume() - self._log_volume()
        return (trace - self.n + other._distance(self.loc)) / 2 + volumes
