//! JSON numbers, scanned eight digits at a time and rounded correctly.

/// Any run of this many digits fits a `u64`.
const EXACT_DIGITS: usize = 19;

const POWERS: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

const NEGATIVE_POWERS: [f64; 32] = [
    1e0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-13, 1e-14, 1e-15,
    1e-16, 1e-17, 1e-18, 1e-19, 1e-20, 1e-21, 1e-22, 1e-23, 1e-24, 1e-25, 1e-26, 1e-27, 1e-28, 1e-29, 1e-30,
    1e-31,
];

/// A number in JSON's grammar. The conversions take the text that it was scanned from.
#[derive(Clone, Copy)]
pub struct Decimal {
    /// Bytes of text.
    pub length: usize,
    negative: bool,
    /// The digits without their point, if they fit and there is no exponent.
    digits: Option<u64>,
    /// How many of the digits follow the point.
    scale: usize,
}

impl Decimal {
    /// Scans the number that `text` starts with.
    #[inline(always)]
    pub fn scan(text: &[u8]) -> Option<Self> {
        let negative = *text.first()? == b'-';
        let start = usize::from(negative);
        let (mut end, mut digits) = (start, 0u64);
        while let Some(digit @ b'0'..=b'9') = text.get(end) {
            digits = digits.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            end += 1;
        }
        let whole = end - start;
        if whole != 1 && (whole == 0 || text[start] == b'0') {
            return None;
        }
        let significant = whole - usize::from(digits == 0 && whole == 1);
        let mut scale = 0;
        if text.get(end) == Some(&b'.') {
            scale = append_digits(text, end + 1, &mut digits);
            if scale == 0 {
                return None;
            }
            end += scale + 1;
        }
        let mut digits = (significant + scale <= EXACT_DIGITS).then_some(digits);
        if let Some(b'e' | b'E') = text.get(end) {
            end += 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-')));
            let exponent = text[end..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            if exponent == 0 {
                return None;
            }
            end += exponent;
            digits = None;
        }
        Some(Self { length: end, negative, digits, scale })
    }

    /// The value, if it is written as an integer and fits.
    #[inline(always)]
    pub fn integer(self, text: &[u8]) -> Option<i128> {
        match self.digits {
            Some(digits) if self.scale == 0 => {
                Some(if self.negative { -i128::from(digits) } else { digits.into() })
            }
            _ => str::from_utf8(&text[..self.length]).ok()?.parse().ok(),
        }
    }

    #[inline(always)]
    pub fn to_f32(self, text: &[u8]) -> f32 {
        // Three f64 roundings leave the estimate within 4 units of its last place. Narrowing drops 29 bits, so it
        // gives the correct f32 unless those bits are that close to a tie. Nothing here is subnormal.
        const DROPPED: u64 = (1 << 29) - 1;
        const TIE: u64 = 1 << 28;
        if let (Some(digits), Some(power)) = (self.digits, NEGATIVE_POWERS.get(self.scale)) {
            let estimate = digits as f64 * power;
            if (estimate.to_bits() & DROPPED).abs_diff(TIE) > 8 {
                return f32::from_bits((estimate as f32).to_bits() | u32::from(self.negative) << 31);
            }
        }
        self.parse(text)
    }

    #[inline(always)]
    pub fn to_f64(self, text: &[u8]) -> f64 {
        self.parse(text)
    }

    #[inline(never)]
    fn parse<T: fast_float2::FastFloat>(self, text: &[u8]) -> T {
        fast_float2::parse(&text[..self.length]).expect("JSON's grammar is a subset of the parser's")
    }
}

/// Appends the run of digits at `start` to `value`, wrapping, and returns its length.
#[inline(always)]
fn append_digits(text: &[u8], start: usize, value: &mut u64) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut end = start;
    while let Some(chunk) = text.get(end..).and_then(<[u8]>::first_chunk::<8>) {
        let lanes = u64::from_le_bytes(*chunk) ^ (ONES * u64::from(b'0'));
        // A lane above 9 has its top bit set already or by the addition. Carries reach only later lanes.
        let others = (lanes | lanes.wrapping_add(ONES * 0x76)) & (ONES * 0x80);
        if others == 0 {
            *value = value.wrapping_mul(POWERS[8]).wrapping_add(combine(lanes));
            end += 8;
            continue;
        }
        let count = others.trailing_zeros() as usize / 8;
        let padded = lanes << 8 << (56 - 8 * count);
        *value = value.wrapping_mul(POWERS[count]).wrapping_add(combine(padded));
        return end + count - start;
    }
    while let Some(digit @ b'0'..=b'9') = text.get(end) {
        *value = value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
        end += 1;
    }
    end - start
}

/// The number whose eight decimal digits are the lanes, the first in the lowest byte.
#[inline(always)]
fn combine(lanes: u64) -> u64 {
    let pairs = (lanes.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
    quads.wrapping_mul(1 + (10_000 << 32)) >> 32
}
