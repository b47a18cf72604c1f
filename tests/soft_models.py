"""A small arm with each kind of soft body, as a user would write it."""

ARM = """<mujoco><compiler angle="radian"/><option timestep="0.002" integrator="{integrator}"/>
<default><default class="arm">
  <joint axis="0 1 0" range="-2 2" armature="0.01" damping="0.3"/>
  <geom type="capsule" size="0.015" mass="0.12"/>
  <position kp="15" kv="0.3" ctrlrange="-2 2" forcerange="-3 3"/>
</default></default>
<worldbody>{world}
  <body name="turret" pos="0 0 0.2">
    <joint class="arm" name="waist" axis="0 0 1"/><geom class="arm" fromto="0 0 0 0 0 0.05"/>
    <body name="upper" pos="0 0 0.05">
      <joint class="arm" name="shoulder"/><geom class="arm" fromto="0 0 0 0 0 0.17"/>
      <body name="fore" pos="0 0 0.17">
        <joint class="arm" name="elbow"/><geom class="arm" fromto="0 0 0 0.15 0 0"/>
        <body name="hand" pos="0.15 0 0">
          <joint class="arm" name="wrist"/><geom class="arm" fromto="0 0 0 0.08 0 0"/>{hand}
</body></body></body></body></worldbody>{more}
<actuator>
  <position class="arm" joint="waist"/><position class="arm" joint="shoulder"/>
  <position class="arm" joint="elbow"/><position class="arm" joint="wrist"/>
</actuator></mujoco>"""
JOINTS = ["waist", "shoulder", "elbow", "wrist"]
FLOOR = '<geom name="floor" type="plane" size="1 1 0.1" friction="0.1"/>'
SLIDES = "".join(f'<joint type="slide" axis="{axis}"/>' for axis in ("1 0 0", "0 1 0", "0 0 1"))
POINT = '<inertial pos="0 0 0" mass="{mass}" diaginertia="1e-6 1e-6 1e-6"/>'


def arm(world="", hand="", more="", integrator="implicitfast"):
    return ARM.format(world=world, hand=hand, more=more, integrator=integrator)


def soft_model(name, k=1.0, c=1.0, m=1.0, friction=0.4):
    """The soft body `name`, with `k`, `c` and `m` times its stiffness, damping and mass."""
    contact = f'<contact selfcollide="none" friction="{friction}"/>'
    elastic = f'damping="{0.01 * c / k}" young'
    time = 0.02 / c
    edges = f'<edge equality="true" solref="{time} {0.02 / time / k**0.5}"/>'

    def flex(about, mass, *parts):
        head = f'<flexcomp name="{name}" {about} radius="0.004" mass="{mass * m}">'
        return f"{head}{''.join(parts)}{contact}</flexcomp>"

    if name == "rod":  # clamped to a part that is welded to the hand
        parts = '<pin id="0 1"/><edge equality="true" solref="0.004 1"/>'
        about = 'dim="1" count="6 1 1" pos="0.125 0 0" spacing="0.05 1 1"'
        rod = flex(about, 0.02, parts, f'<elasticity {elastic}="{4e6 * k}"/>')
        return arm(hand=f'<body name="grip" pos="0.11 0 0">{rod}</body>', integrator="discrete")
    if name == "string":  # tied to the hand
        string = flex('dim="1" count="5 1 1" pos="0.34 0 0.42" spacing="0.04 1 1"', 0.02, edges)
        tie = '<equality><connect body1="string_0" body2="hand" anchor="0 0 0"/></equality>'
        return arm(string, more=tie)
    if name == "cloth":  # pinned to the world
        about = 'dim="2" count="3 3 1" pos="0 0.4 0.3" spacing="0.05 0.05 0.05"'
        sheet = f'<elasticity {elastic}="{5e3 * k}" thickness="1e-3" elastic2d="both"/>'
        return arm(flex(about, 0.05, '<pin id="0 2"/>', sheet), integrator="discrete")
    if name == "sponge":  # loose, on a slope, with interpolated vertices
        about = 'dim="3" dof="trilinear" count="2 2 2" spacing="0.06 0.06 0.06" pos="-0.3 0 -0.04"'
        sponge = flex(about + ' euler="0 -0.3 0"', 0.1, f'<elasticity {elastic}="{3e3 * k}"/>')
        return arm(FLOOR.replace("/>", ' euler="0 -0.3 0"/>') + sponge, integrator="discrete")
    if name == "band":  # a plain <flex> of springs
        point = POINT.format(mass=0.01 * m)
        bodies = [
            f'<body name="v{n}" pos="-0.{n} 0 0.5">{point}{SLIDES * (n > 1)}</body>'
            for n in (1, 2, 3)
        ]
        springs = f'<edge stiffness="{20 * k}" damping="{0.05 * c}"/>'
        band = f'<flex name="band" dim="1" body="v1 v2 v3" element="0 1 1 2">{springs}</flex>'
        return arm("".join(bodies), more=f"<deformable>{band}</deformable>")
    lead = f"""<composite prefix="lead" type="cable" curve="s" count="7 1 1" size="0.24"
      offset="0.11 0 0" initial="none">
      <plugin plugin="mujoco.elasticity.cable"><config key="bend" value="{1e6 * k}"/></plugin>
      <joint kind="main" damping="{3e-4 * c}"/>
      <geom type="capsule" size="0.005" density="{1000 * m}" friction="{friction}"/>
    </composite>"""
    return arm(hand=lead, more='<extension><plugin plugin="mujoco.elasticity.cable"/></extension>')
