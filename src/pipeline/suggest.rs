//! Help for a name that is not known.

/// "did you mean …?", if any of `known` is close enough to `name`.
pub(crate) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let name = name.to_lowercase();
    // Jaro-Winkler forgives a missing word, but not one slip in a short name.
    let likeness = |known: &str| match strsim::damerau_levenshtein(&name, known) {
        0 => 2.0,
        1 => 1.0 + strsim::jaro_winkler(&name, known) / 2.0,
        _ => strsim::jaro_winkler(&name, known),
    };
    // The distance takes room for the product of both lengths, and nobody mistypes so long a name.
    let known = known.into_iter().filter(|known| name.len().max(known.len()) <= 100);
    let scored = known.map(|known| (likeness(known), known));
    let (score, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.75).then(|| format!("did you mean `{nearest}`?"))
}

/// As [`suggest`], or else "{subject} are …" with all of `known`.
pub(crate) fn suggest_or_list<'a>(
    name: &str,
    subject: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    let known = Vec::from_iter(known);
    suggest(name, known.iter().copied())
        .unwrap_or_else(|| format!("{subject} are {}", known.join(", ")))
}
