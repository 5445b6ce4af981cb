import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

/**
 * Kafka's validator of unsigned JWTs, which also takes an MSK token whose session token is such a
 * JWT, and refuses the extension logicalCluster=other.
 */
public final class TokenValidator extends OAuthBearerUnsecuredValidatorCallbackHandler {
    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (callbacks[0] instanceof OAuthBearerValidatorCallback token
                && !token.tokenValue().contains(".")) {
            validatePresignedUrl(token);
        } else if (callbacks[0] instanceof OAuthBearerExtensionsValidatorCallback extensions
                && "other".equals(extensions.inputExtensions().map().get("logicalCluster"))) {
            extensions.error("logicalCluster", "no such cluster");
        } else {
            super.handle(callbacks);
        }
    }

    private void validatePresignedUrl(OAuthBearerValidatorCallback token)
            throws UnsupportedCallbackException {
        byte[] url = Base64.getUrlDecoder().decode(token.tokenValue());
        String[] parts = new String(url, StandardCharsets.UTF_8).split("X-Amz-Security-Token=");
        if (parts.length == 2 && parts[0].startsWith("https://kafka.eu-west-1.amazonaws.com/?")) {
            String jwt = URLDecoder.decode(parts[1].split("&")[0], StandardCharsets.UTF_8);
            OAuthBearerValidatorCallback inner = new OAuthBearerValidatorCallback(jwt);
            super.handle(new Callback[] {inner});
            if (inner.token() != null) {
                token.token(inner.token());
                return;
            }
        }
        token.error("Access denied", null, null);
    }
}
