"""A callback that weakens CartPole's motor each time that the policy has mastered it."""


def weaker_motor(mastery, least_force):
    def at_report(progress):
        force = progress.attributes.get("force_mag", 10.0)
        if progress.metrics.get("episodeReturn", 0) >= mastery:
            force = max(0.9 * force, least_force)
        return {"force_mag": force}

    return at_report
