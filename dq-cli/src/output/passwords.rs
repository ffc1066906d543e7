//! Keeping passwords out of messages.

/// Blanks the credentials of any URL that a message quotes. Other URLs stay as they are, since an id may be one.
pub(super) fn hide_passwords(message: &str) -> String {
    let mut message = message.to_owned();
    let mut from = 0;
    while let Some(found) = message[from..].find("://") {
        let scheme = message[..from + found].rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '+').next();
        let scheme = scheme.unwrap_or_default().to_ascii_lowercase();
        let is_a_store = ["redis", "valkey", "postgres"].iter().any(|store| scheme.contains(store));
        from += found + "://".len();
        if let Some(at) = message[from..].rfind('@').filter(|_| is_a_store || has_password(&message[from..]))
        {
            message.replace_range(from..from + at, "***");
        }
        // A password may stand there under any name.
        let url = message[from..].split(' ').next().unwrap_or_default().trim_end_matches(['\'', '"']);
        if let Some(query) = url.find('?').filter(|_| is_a_store) {
            message.replace_range(from + query + 1..from + url.len(), "***");
        }
    }
    let mut parts = message.split("password=");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |shown, part| {
        let rest = part.find(['&', ' ']).map_or("", |end| &part[end..]);
        format!("{shown}password=***{rest}")
    })
}

/// Whether what follows `://` starts with `name:`, and goes on with something other than a port.
fn has_password(rest: &str) -> bool {
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let is_a_port = |text: &str| text.parse::<u16>().is_ok();
    !authority.starts_with('[') && authority.split_once(':').is_some_and(|(_, after)| !is_a_port(after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_hidden_wherever_a_url_has_them() {
        assert_eq!(hide_passwords("bad 'redis://me:p@s s@host'"), "bad 'redis://***@host'");
        assert_eq!(hide_passwords("postgres://h?password=x&a=b"), "postgres://h?***");
        assert_eq!(hide_passwords("'Postgres://h?pwd=x' found"), "'Postgres://h?***' found");
        assert_eq!(hide_passwords("https://x/ or mysql://me:p/w@h"), "https://x/ or mysql://***@h");
        assert_eq!(hide_passwords("host=h password=x user=me"), "host=h password=*** user=me");
        assert_eq!(hide_passwords("@every, or redis://host"), "@every, or redis://host");
    }

    #[test]
    fn urls_without_a_password_are_left_alone() {
        for id in ["https://x/@bob", "https://x:8443/@bob?page=2", "http://[::1]/a@b", "acct://bob@x"] {
            let message = format!("message {id:?} was not found in \"t\"");
            assert_eq!(hide_passwords(&message), message);
        }
    }
}
