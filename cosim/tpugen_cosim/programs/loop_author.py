"""Adds scalars, loops and branches to the random programs."""

import dataclasses

from tpugen.compiler.emit.steps import Step
from tpugen.spec import isa
from tpugen.spec.encoding import words_of
from tpugen.spec.flow import SCALAR_VALUES
from tpugen.spec.ranges import pieces
from tpugen_cosim.programs.float_author import FloatAuthor

_Code = list[isa.Instruction]


def _signed(value: int) -> int:
    return (value + SCALAR_VALUES // 2) % SCALAR_VALUES - SCALAR_VALUES // 2


class LoopAuthor(FloatAuthor):
    """Arranges the actions into blocks within loops and branches.

    Each block has its own tokens and ends with a barrier, so it may run any number of times.
    """

    def _arrange(self, groups: list[list[Step]]) -> _Code:
        if not self.config.vector or self.random.random() < 0.3:
            return super()._arrange(groups)
        scalars = self.random.sample(range(1, isa.SCALARS), isa.SCALARS - 1)
        # Whatever the last run left in a scalar, it is zero now, and so is scalar 0 once written.
        start: _Code = [
            isa.SetScalar(to=0, value=self._signed(32)),
            isa.Branch(scalar=scalars[0], words=2),
            isa.Halt(),
        ]
        opening, closing = self._block(groups[:2], scalars), self._block(groups[-1:], scalars)
        return [*start, *opening, *self._nest(groups[2:-1], scalars, depth=2), *closing]

    def _nest(self, groups: list[list[Step]], free: list[int], depth: int) -> _Code:
        """Returns the actions in nested loops and branches that change only the `free` scalars."""
        if not depth:
            return self._block(groups, free)
        code: _Code = []
        for part in pieces(range(len(groups)), self.random.randint(2, 6)):
            scalar, *rest = self.random.sample(free, len(free))
            body = self._nest(groups[part.start : part.stop], rest, self.random.randrange(depth))
            body += self._strided_copy(rest) if self.random.random() < 0.4 else []
            shape = self.random.choice([self._counted, self._while, self._if])
            code += shape(body, scalar, rest[0])
        return code

    def _block(self, groups: list[list[Step]], free: list[int]) -> _Code:
        """Returns the actions as straight code that ends with a barrier.

        Half of the transfers get back to their address by way of an offset of any size.
        """
        (scalar, spare), offset = self.random.sample(free, 2), self.random.getrandbits(32)
        code = self._give(scalar, offset, spare)
        for op in super()._arrange(groups):
            if isinstance(op, isa.Transfer) and self.random.getrandbits(1):
                op = dataclasses.replace(op, host=(op.host - offset) % SCALAR_VALUES, offset=scalar)
            code.append(op)
        return [*code, isa.Sync()]

    def _give(self, scalar: int, value: int, spare: int) -> _Code:
        """Returns code that sets the scalar at once, by way of another, or from the buffer.

        The units must be idle when the code runs.
        """
        way, part = self.random.randrange(3), self._signed(32)
        if way == 0:
            return [isa.SetScalar(to=scalar, value=_signed(value))]
        if way == 1:
            rest = isa.SetScalar(to=scalar, base=spare, value=_signed(value - part))
            return [isa.SetScalar(to=spare, value=part), rest]
        host, address = (
            self.free.stop + len(self.prepared),
            self._place(isa.SCALAR_BYTES, self.arena),
        )
        self.prepared += value.to_bytes(isa.SCALAR_BYTES, "little")
        read = isa.ReadHost(host=host, address=address, length=isa.SCALAR_BYTES)
        return [read, isa.LoadScalar(to=scalar, address=address)]

    def _words(self, code: _Code) -> int:
        return sum(words_of(op, self.config) for op in code)

    def _counted(self, body: _Code, scalar: int, spare: int) -> _Code:
        loop = isa.Loop(scalar=scalar, words=-self._words(body))
        return [*self._give(scalar, self._up_to(2), spare), *body, loop]

    def _while(self, body: _Code, scalar: int, spare: int) -> _Code:
        """Returns a loop that ends when the scalar, falling by any power of two, reaches zero."""
        step = 1 << self.random.randrange(31)
        body = [*body, isa.SetScalar(to=scalar, base=scalar, value=-step)]
        leave = isa.Branch(scalar=scalar, words=self._words(body) + 2)
        again = self.random.choice([isa.Branch, isa.Loop])(words=-self._words(body) - 1)
        return [*self._give(scalar, step * self.random.randint(0, 2), spare), leave, *body, again]

    def _if(self, body: _Code, scalar: int, spare: int) -> _Code:
        """Returns code that may skip the body.

        It decides by a BRANCH on zero or on one set bit, or by a LOOP on a value one greater.
        """
        kind = self.random.choice([isa.Branch, isa.Loop])
        value = (self.random.getrandbits(1) << self.random.randrange(32)) + (kind is isa.Loop)
        skip = kind(scalar=scalar, words=self._words(body) + 1)
        return [*self._give(scalar, value, spare), skip, *body]

    def _strided_copy(self, free: list[int]) -> _Code:
        """Returns a loop of writes, each still under way as the offset changes for the next."""
        pick, laps, length = self.random, self._up_to(6), self._up_to(min(40, len(self.arena)))
        (counter, offset, spare), stride = pick.sample(free, 3), pick.randint(-60, 60)
        reach = abs(stride) * laps
        write = isa.WriteHost(
            host=pick.choice(self.free[reach : len(self.free) - reach - length]),
            address=self._place(length, self.arena),
            length=length,
            offset=offset,
        )
        body = [write, isa.SetScalar(to=offset, base=offset, value=stride)]
        loop = isa.Loop(scalar=counter, words=-self._words(body))
        start = [isa.SetScalar(to=offset), *self._give(counter, laps, spare)]
        return [*start, *body, loop, isa.Sync()]
