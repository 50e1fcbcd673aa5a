//! Sizes that depend on a request's shapes, in a form that can be compared at load and worked out for a request.

use std::collections::HashMap;

use smallvec::SmallVec;

/// A whole number times symbols. Equal sizes are equal in every request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size {
    factor: i64,
    /// Sorted.
    symbols: SmallVec<[Symbol; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Symbol {
    index: u32,
    /// It may change with the batch.
    of_batch: bool,
    /// It is never negative.
    natural: bool,
    /// A request's shapes settle it.
    computable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Meaning {
    Batch,
    Input {
        slot: usize,
        axis: usize,
    },
    Sum(Size, Size),
    /// Rounded towards zero.
    Quotient(Size, Size),
    Least(Size, Size),
    Greatest(Size, Size),
    Broadcast(Vec<Size>),
    Unknown(usize),
}

const BATCH: Symbol = Symbol { index: 0, of_batch: true, natural: true, computable: false };

impl From<i64> for Size {
    fn from(factor: i64) -> Self {
        Self { factor, symbols: SmallVec::new() }
    }
}

impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Self {
        Self { factor: 1, symbols: SmallVec::from_slice(&[symbol]) }
    }
}

impl Size {
    pub fn batch() -> Self {
        BATCH.into()
    }

    pub fn fixed(&self) -> Option<i64> {
        self.symbols.is_empty().then_some(self.factor)
    }

    pub fn is(&self, value: i64) -> bool {
        self.fixed() == Some(value)
    }

    /// How many symbols it multiplies.
    pub fn degree(&self) -> usize {
        self.symbols.len()
    }

    pub fn depends_on_batch(&self) -> bool {
        self.symbols.iter().any(|symbol| symbol.of_batch)
    }

    pub fn is_natural(&self) -> bool {
        self.factor >= 0 && self.symbols.iter().all(|symbol| symbol.natural)
    }

    pub fn is_computable(&self) -> bool {
        self.symbols.iter().all(|symbol| symbol.computable)
    }

    /// Whether it is the batch's size times something that the batch does not change.
    pub fn is_per_row(&self) -> bool {
        self.divided(&Self::batch()).is_some_and(|rest| !rest.depends_on_batch() && rest.is_natural())
    }

    /// Wraps, as a graph's own arithmetic does.
    pub fn times(&self, other: &Self) -> Self {
        let factor = self.factor.wrapping_mul(other.factor);
        let mut symbols: SmallVec<_> =
            self.symbols.iter().chain(&other.symbols).copied().filter(|_| factor != 0).collect();
        symbols.sort_unstable();
        Self { factor, symbols }
    }

    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(1.into(), |product: Self, size| product.times(size))
    }

    /// `None` unless the division is exact in every request.
    pub fn divided(&self, divisor: &Self) -> Option<Self> {
        let (rest, divisor) = self.cancelled(divisor);
        let divisor = divisor.fixed().filter(|&divisor| rest.factor.checked_rem(divisor) == Some(0))?;
        Some(Self { factor: rest.factor / divisor, ..rest })
    }

    /// Both, without the symbols that they share.
    fn cancelled(&self, other: &Self) -> (Self, Self) {
        let (mut own, mut other) = (self.clone(), other.clone());
        other.symbols.retain(|symbol| {
            let shared = own.symbols.iter().position(|it| it == symbol);
            shared.map(|index| own.symbols.remove(index)).is_none()
        });
        (own, other)
    }

    /// The whole number, and the product of the symbols.
    pub fn split(&self) -> (i64, Self) {
        (self.factor, Self { factor: 1, symbols: self.symbols.clone() })
    }
}

/// The meaning of each symbol in one graph.
#[derive(Debug)]
pub struct Symbols {
    meanings: Vec<Meaning>,
    known: HashMap<Meaning, Symbol>,
}

impl Default for Symbols {
    fn default() -> Self {
        Self { meanings: vec![Meaning::Batch], known: HashMap::new() }
    }
}

impl Symbols {
    fn define(&mut self, meaning: Meaning, of_batch: bool, natural: bool, computable: bool) -> Size {
        let next = Symbol { index: self.meanings.len() as u32, of_batch, natural, computable };
        let symbol = *self.known.entry(meaning.clone()).or_insert(next);
        if symbol == next {
            self.meanings.push(meaning);
        }
        symbol.into()
    }

    fn derive(&mut self, meaning: fn(Size, Size) -> Meaning, a: &Size, b: &Size, natural: bool) -> Size {
        let of_batch = a.depends_on_batch() || b.depends_on_batch();
        self.define(meaning(a.clone(), b.clone()), of_batch, natural, a.is_computable() && b.is_computable())
    }

    pub fn input(&mut self, slot: usize, axis: usize) -> Size {
        self.define(Meaning::Input { slot, axis }, false, true, true)
    }

    /// The input and the axis that `size` is, if it is no more than that.
    pub fn as_input(&self, size: &Size) -> Option<(usize, usize)> {
        match (size.factor, &size.symbols[..]) {
            (1, [only]) => match self.meanings[only.index as usize] {
                Meaning::Input { slot, axis } => Some((slot, axis)),
                _ => None,
            },
            _ => None,
        }
    }

    /// A dimension that equals no other.
    pub fn unknown(&mut self, of_batch: bool) -> Size {
        self.define(Meaning::Unknown(self.meanings.len()), of_batch, true, false)
    }

    pub fn sum(&mut self, a: &Size, b: &Size) -> Size {
        match (a.factor, b.factor) {
            (0, _) => b.clone(),
            (_, 0) => a.clone(),
            _ if a.symbols == b.symbols => a.split().1.times(&a.factor.wrapping_add(b.factor).into()),
            _ => self.derive(Meaning::Sum, a.min(b), a.max(b), a.is_natural() && b.is_natural()),
        }
    }

    pub fn difference(&mut self, a: &Size, b: &Size) -> Size {
        self.sum(a, &b.times(&Size::from(-1)))
    }

    pub fn quotient(&mut self, a: &Size, b: &Size) -> Size {
        let (a, b) = a.cancelled(b);
        let fixed = || Some(a.fixed()?.checked_div(b.fixed()?)?.into());
        let natural = a.is_natural() && b.is_natural();
        a.divided(&b).or_else(fixed).unwrap_or_else(|| self.derive(Meaning::Quotient, &a, &b, natural))
    }

    /// About `size` over `divisor`. It equals no other size, since it may be one off.
    pub fn estimated(&mut self, size: &Size, divisor: i64) -> Size {
        self.meanings.push(Meaning::Quotient(size.clone(), divisor.into()));
        let (index, of_batch) = (self.meanings.len() as u32 - 1, size.depends_on_batch());
        Symbol { index, of_batch, natural: true, computable: size.is_computable() }.into()
    }

    pub fn least(&mut self, a: &Size, b: &Size) -> Size {
        match ordered(a, b) {
            Some((least, _)) => least.clone(),
            None => self.derive(Meaning::Least, a, b, a.is_natural() && b.is_natural()),
        }
    }

    pub fn greatest(&mut self, a: &Size, b: &Size) -> Size {
        match ordered(a, b) {
            Some((_, greatest)) => greatest.clone(),
            None => self.derive(Meaning::Greatest, a, b, a.is_natural() || b.is_natural()),
        }
    }

    /// What two dimensions broadcast to, if they do.
    pub fn broadcast(&mut self, a: &Size, b: &Size) -> Size {
        for (a, b) in [(a, b), (b, a)] {
            if a == b || b.is(1) || (a.fixed().is_some() && !a.is(1) && !b.depends_on_batch()) {
                return a.clone();
            }
        }
        // As a set, so that each layer of a network comes back to the same symbol.
        let mut members = [self.broadcast_from(a), self.broadcast_from(b)].concat();
        members.sort();
        members.dedup();
        let of_batch = members.iter().any(Size::depends_on_batch);
        let computable = members.iter().all(Size::is_computable);
        self.define(Meaning::Broadcast(members), of_batch, true, computable)
    }

    fn broadcast_from(&self, size: &Size) -> Vec<Size> {
        match (size.factor, &size.symbols[..]) {
            (1, [only]) if let Meaning::Broadcast(members) = &self.meanings[only.index as usize] => {
                members.clone()
            }
            _ => vec![size.clone()],
        }
    }

    /// Works every symbol out, given the size of an input's axis.
    pub fn settle(&self, input: impl Fn(usize, usize) -> i64) -> Settled {
        let mut settled = Settled(SmallVec::with_capacity(self.meanings.len()));
        for meaning in &self.meanings {
            let of = |size| settled.of(size);
            let value = match meaning {
                Meaning::Batch | Meaning::Unknown(_) => 1,
                Meaning::Input { slot, axis } => input(*slot, *axis),
                Meaning::Sum(a, b) => of(a).saturating_add(of(b)),
                Meaning::Quotient(a, b) => of(a).checked_div(of(b)).unwrap_or(0),
                Meaning::Least(a, b) => of(a).min(of(b)),
                Meaning::Greatest(a, b) => of(a).max(of(b)),
                Meaning::Broadcast(members) => {
                    members.iter().map(of).filter(|&size| size != 1).max().unwrap_or(1)
                }
            };
            settled.0.push(value);
        }
        settled
    }
}

/// The smaller and then the larger, if that is the same in every request.
fn ordered<'a>(a: &'a Size, b: &'a Size) -> Option<(&'a Size, &'a Size)> {
    let at_most = |a: &Size, b: &Size| match (a.fixed(), b.fixed()) {
        (Some(a), Some(b)) => a <= b,
        (Some(..=0), None) => b.is_natural(),
        // Exporters write this for "to the end".
        (None, Some(b)) => b >= i32::MAX.into(),
        _ => a == b,
    };
    [(a, b), (b, a)].into_iter().find(|(a, b)| at_most(a, b))
}

/// Each symbol's value in one request. One that is not computable counts as 1.
pub struct Settled(SmallVec<[i64; 16]>);

impl Settled {
    pub fn of(&self, size: &Size) -> i64 {
        let values = size.symbols.iter().map(|symbol| self.0[symbol.index as usize]);
        values.fold(size.factor, i64::saturating_mul)
    }
}
