//! JSON numbers, scanned eight digits at a time and rounded correctly.

const ONES: u64 = u64::from_le_bytes([1; 8]);
/// Any run of this many digits fits a `u64`.
const EXACT_DIGITS: usize = 19;
/// The value of a fraction's sixteenth digit, the last that is kept.
const LAST_PLACE: f64 = 1e-16;

/// A number in JSON's grammar. The conversions take the text that it was scanned from.
#[derive(Clone, Copy)]
pub struct Decimal {
    /// Bytes of text.
    pub length: usize,
    negative: bool,
    /// The digits before the point, if they fit and there is no exponent.
    whole: Option<u64>,
    /// The first sixteen digits after the point, padded with zeros.
    fraction: Option<u64>,
}

impl Decimal {
    /// Scans the number that `text` starts with.
    #[inline(always)]
    pub fn scan(text: &[u8]) -> Option<Self> {
        let negative = *text.first()? == b'-';
        let start = usize::from(negative);
        let (mut end, mut whole) = (start, 0u64);
        while let Some(digit @ b'0'..=b'9') = text.get(end) {
            whole = whole.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            end += 1;
        }
        if end != start + 1 && (end == start || text[start] == b'0') {
            return None;
        }
        let mut whole = (end - start <= EXACT_DIGITS).then_some(whole);
        let mut fraction = None;
        if text.get(end) == Some(&b'.') {
            let (digits, count) = scan_fraction(&text[end + 1..]);
            if count == 0 {
                return None;
            }
            (fraction, end) = (Some(digits), end + 1 + count);
        }
        if let Some(b'e' | b'E') = text.get(end) {
            end += 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-')));
            let count = count_digits(&text[end..]);
            if count == 0 {
                return None;
            }
            (whole, end) = (None, end + count);
        }
        Some(Self { length: end, negative, whole, fraction })
    }

    /// The value, if it is written as an integer and fits.
    #[inline(always)]
    pub fn integer(self, text: &[u8]) -> Option<i128> {
        match (self.whole, self.fraction) {
            (Some(whole), None) => Some(if self.negative { -i128::from(whole) } else { whole.into() }),
            _ => str::from_utf8(&text[..self.length]).ok()?.parse().ok(),
        }
    }

    #[inline(always)]
    pub fn to_f32(self, text: &[u8]) -> f32 {
        // Wider than the five roundings of an f64 that a bound goes through.
        const SLACK: f64 = 8.0 * f64::EPSILON;
        if let Some(whole) = self.whole.and_then(|whole| i64::try_from(whole).ok()) {
            // The number lies between these bounds. If they round alike, the dropped digits cannot matter.
            let estimate = whole as f64 + self.fraction.unwrap_or(0) as i64 as f64 * LAST_PLACE;
            let dropped = if self.length > 18 { LAST_PLACE * (1.0 + SLACK) } else { 0.0 };
            let (low, high) =
                ((estimate * (1.0 - SLACK)) as f32, (estimate * (1.0 + SLACK) + dropped) as f32);
            if low.to_bits() == high.to_bits() {
                return f32::from_bits(low.to_bits() | u32::from(self.negative) << 31);
            }
        }
        parse(&text[..self.length])
    }

    #[inline(always)]
    pub fn to_f64(self, text: &[u8]) -> f64 {
        parse(&text[..self.length])
    }
}

#[inline(never)]
fn parse<T: fast_float2::FastFloat>(number: &[u8]) -> T {
    fast_float2::parse(number).expect("JSON's grammar is a subset of the parser's")
}

fn count_digits(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The first sixteen of the digits that `text` starts with, and how many there are in all.
///
/// Their number varies at random from one float to the next, so nothing here branches on it.
#[inline(always)]
fn scan_fraction(text: &[u8]) -> (u64, usize) {
    let Some(window) = text.first_chunk::<24>() else { return scan_fraction_near_end(text) };
    let words = window.as_chunks::<8>().0;
    let lanes = |word: usize| u64::from_le_bytes(words[word]) ^ (ONES * u64::from(b'0'));
    let (first, second, third) = (lanes(0), lanes(1), lanes(2));
    // A lane above 9 has its top bit set already or by the addition. Carries reach only later lanes.
    let stops = |lanes: u64| (lanes | lanes.wrapping_add(ONES * 0x76)) & (ONES * 0x80);
    let (stop_1, stop_2, stop_3) = (stops(first), stops(second), stops(third));
    // All ones up to the first stop, or throughout if there is none.
    let before = |stops: u64| (stops >> 7).wrapping_sub(1) & !(stops >> 7);
    let if_clear = |stops: u64| u64::from(stops == 0).wrapping_neg();
    let digits =
        combine(first & before(stop_1)) * 100_000_000 + combine(second & before(stop_2) & if_clear(stop_1));

    let bits = |stops: u64| u64::from(stops.trailing_zeros()) / 8;
    let count =
        (bits(stop_1) + (if_clear(stop_1) & (bits(stop_2) + (if_clear(stop_2) & bits(stop_3))))) as usize;
    (digits, if count == window.len() { count_digits(text) } else { count })
}

#[inline(never)]
fn scan_fraction_near_end(text: &[u8]) -> (u64, usize) {
    let mut padded = [0; 24];
    padded[..text.len()].copy_from_slice(text);
    scan_fraction(&padded)
}

/// The number whose eight decimal digits are the lanes, the first in the lowest byte.
#[inline(always)]
fn combine(lanes: u64) -> u64 {
    let pairs = (lanes.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
    quads.wrapping_mul(1 + (10_000 << 32)) >> 32
}
