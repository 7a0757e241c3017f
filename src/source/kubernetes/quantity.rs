//! Kubernetes's quantities, such as `500m`, `2k` or `1e3`.

const SUFFIXES: [(&str, f64); 15] = [
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
];

/// `None` unless it is an amount of something: finite, and not negative.
pub(crate) fn quantity(text: &str) -> Option<f64> {
    let scaled =
        SUFFIXES.iter().find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)));
    let (number, scale) = scaled.unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * scale).filter(|amount| amount.is_finite() && *amount >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_that_the_api_server_chooses_is_read() {
        let amounts = ["500m", "2", "1k", "1e3", "1Ki", "0.25"].map(|text| quantity(text).unwrap());
        assert_eq!(amounts, [0.5, 2.0, 1000.0, 1000.0, 1024.0, 0.25]);
        for bad in ["", "m", "-1", "inf", "NaN", "1x", "1e999"] {
            assert_eq!(quantity(bad), None, "{bad}");
        }
    }
}
